"""All that knows PyG from the inside. `private` names its private parts; only `layers` imports it."""
