"""OpenTelemetry spans, derived from the log."""
