"""Makes mitmdump pass event streams on as they come."""


def responseheaders(flow):
    flow.response.stream = "event-stream" in flow.response.headers.get("content-type", "")
