"""The model APIs that a trial serves, one module each. No code outside this package knows a format.

A module holds a `ModelApi`, which reads and writes the format, a `ModelResponse`, which follows a live
answer, and a `Provider`, which says how clients find the trial and where their live calls go. To add one,
write those and list the provider in `model_proxy/providers.py`.
"""
