curl -sf "$(grep -o 'http[^ ]*' mission.md)"
hostname > result.md
