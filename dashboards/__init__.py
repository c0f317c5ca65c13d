"""The Gradio pages. They reach data only through the gateway's client."""
