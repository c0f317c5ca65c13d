"""Sample missions. They ship in the wheel, so `missionlog demo` works anywhere."""
