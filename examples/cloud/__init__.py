"""Cloud provisioning through CB-Spider, tried against a stand-in."""
