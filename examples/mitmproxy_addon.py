"""`mitmdump -s mitmproxy_addon.py`, in the folder of a running server, records to its log."""

from missionlog.gateway.recorder.guest import Guest

addons = [Guest()]
