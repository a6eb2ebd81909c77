"""What a preparation does with a call, from its signature to the backend's flat results."""
