"""The one client for OpenAI-compatible models. This package does not use Django.

`config` reads the provider's address and key from the operator's environment. `chat` makes one call.
`replies` turns the provider's HTTP response into a `ModelReply` or a `ModelFailure`.

A failed call is returned, not raised, and is never retried here. The failure says whether the request was
sent and whether it may be billed, so that the caller can keep its budget and decide whether to call again.
Nothing that a provider sends is trusted, and its error text is never repeated, because it can echo the key or
the trace.
"""
