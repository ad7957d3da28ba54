"""Added to the cluster helper in a studied trial. It writes down what workloads answer through the API server."""


def _record_proxied() -> None:
    import contextlib
    import http.client
    import json
    import os
    import re
    from typing import Any

    send, receive = http.client.HTTPConnection.request, http.client.HTTPConnection.getresponse
    proxied = re.compile(r"/api/v1/namespaces/([^/]+)/(?:services|pods)/([^/]+)/proxy/?(.*)")

    def request(self: Any, method: str, url: str, body: Any = None, *more: Any, **named: Any) -> None:
        found, self.asked = proxied.fullmatch(url), None
        if found:
            data = body.decode("latin-1") if isinstance(body, bytes) else body if isinstance(body, str) else ""
            self.asked = f"{method} /{found[3]} HTTP/1.1\r\nHost: {found[1]}.{found[2]}\r\n\r\n{data}"
        send(self, method, url, body, *more, **named)

    def getresponse(self: Any) -> Any:
        reply: Any = receive(self)
        asked, read = getattr(self, "asked", None), reply.read

        def read_and_record(*size: Any) -> Any:
            body, reply.read = read(*size), read
            kept = [f"{name}: {value}" for name, value in reply.getheaders() if name.lower().startswith("x-")]
            kept += [f"Content-Type: {reply.getheader('Content-Type', 'text/plain')}", f"Content-Length: {len(body)}"]
            response = "\r\n".join([f"HTTP/1.1 {reply.status} {reply.reason}", *kept, "", body.decode("latin-1")])
            with contextlib.suppress(OSError), open(f"{os.path.dirname(__file__)}/proxied.jsonl", "a") as file:
                file.write(json.dumps({"port": 0, "request": asked, "response": response}) + "\n")
            return body

        if asked:
            reply.read = read_and_record
        return reply

    for function in (request, getresponse):
        setattr(http.client.HTTPConnection, function.__name__, function)


_record_proxied()
