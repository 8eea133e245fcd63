"""Talk to the company's identity provider, by OpenID Connect. Which roles anyone gets is left to policy.

Start with provider.py, which checks tokens and signs people in. published.py fetches and caches the provider's
addresses and keys. Both need the `oidc` extra, so the rest of the server reaches them through loading.py.
"""
