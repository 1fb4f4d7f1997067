"""ncclient, driven by a test: a line of JSON in for each call, and one out for its result."""

import json
import sys
from importlib import import_module
from typing import Any

# They have no types.
etree: Any = import_module("lxml.etree")
manager: Any = import_module("ncclient.manager")
Handler: Any = import_module("ncclient.devices.default").DefaultDeviceHandler
RaiseMode: Any = import_module("ncclient.operations").RaiseMode

PATIENCE = 90


def connect(port: str, key: str, host_key: str, version: str) -> Any:
    def capabilities(handler: Any) -> list[str]:
        return [it for it in Handler.get_capabilities(handler) if version == "1.1" or ":base:1.1" not in it]

    session = manager.connect(
        host="127.0.0.1",
        port=int(port),
        username="controller",
        key_filename=key,
        password="",  # ncclient 0.6.17 cannot read a key without one.
        hostkey_b64=host_key,
        allow_agent=False,
        look_for_keys=False,
        timeout=PATIENCE,
        device_params={"handler": type("Offering", (Handler,), {"get_capabilities": capabilities})},
    )
    session.raise_mode = RaiseMode.NONE
    return session


def call(session: Any, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if method == "take_notification":
        return {"xml": session.take_notification(timeout=PATIENCE).notification_xml}
    for name, value in arguments.items():
        if method in ("dispatch", "validate") and value.startswith("<"):
            arguments[name] = etree.fromstring(value)
        elif name == "filter":
            arguments[name] = ("subtree", value)
    reply = getattr(session, method)(**arguments)
    root = etree.fromstring(reply.xml.encode())
    data = root.find("{*}data")
    return {
        "xml": reply.xml,
        "data": None if data is None else data.text or "".join(etree.tostring(it).decode() for it in data),
        "error": {etree.QName(it).localname: it.text for it in root.iterfind("{*}rpc-error//*")} or None,
    }


def main() -> None:
    session = connect(*sys.argv[1:])
    hello = {"id": session.session_id, "capabilities": list(session.server_capabilities)}
    print(json.dumps(hello), flush=True)
    for line in sys.stdin:
        print(json.dumps(call(session, *json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
