import httpx


class Remote:
    """The API of a running portal, with a key that may also read labels and erase. Quicker than commands."""

    def __init__(self, portal):
        scopes = "traces:read,traces:erase,evals:read,evals:write,scores:read"
        key = portal.json("admin", "create-key", "--project", "support", "--scopes", scopes)["key"]
        self.client = httpx.Client(
            base_url=f"{portal.url}/api/v1", headers={"X-API-Key": key}, trust_env=False, timeout=60
        )

    def read(self, route, **query):
        return self.client.get(route, params=query).raise_for_status().json()

    def write(self, route, body, method="POST"):
        preview = (
            self.client.request(method, route, json=body)
            .raise_for_status()
            .json()["structuredContent"]["preview"]
        )
        confirmed = self.client.request(
            method, route, json=body, params={"confirm_token": preview["confirm_token"]}
        )
        return confirmed.raise_for_status().json()["structuredContent"]["receipt"]
