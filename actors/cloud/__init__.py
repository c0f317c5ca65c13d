"""What is done with CloudHawk and SkyLens together: connections, offers, provisioning."""
