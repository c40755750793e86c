"""What a Ray job runs on the head: one call of the Python API, on behalf of `remote/head_calls.py`.

Clients and heads of different releases run it as `jsvc.service.entrypoint`, so it must keep that name and place.
"""

import base64
import json
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..schemas.errors import InputError, RunError
from ..schemas.fields.field_types import CARRIED
from ..schemas.functions.function_spec import FunctionReader
from ..schemas.loading.spec_files import read_written
from ..schemas.spec.kinds import Spec
from .operations import watching
from .remote.file_transfer import join_pieces, read_piece, with_files
from .remote.head_calls import MARK


def _tell(**message: Any) -> None:
    """Send the client a message, as a marked line in the Ray job's log."""
    sys.stdout.write(f"{MARK}{json.dumps(message)}\n")


def _join_ray() -> None:
    # Ray would otherwise unpack the uploaded files on every node that gets a replica.
    config = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(config | {"runtime_env": {}})
    import ray

    ray.init(log_to_driver=False, logging_level=logging.ERROR)


@contextmanager
def _unpacked(
    jobs: list[Any], folder: str, files: list[dict[str, Any] | None], functions: Sequence[Any] = ()
) -> Iterator[list[Spec]]:
    """Yield the specs, pointed at the head's copies of their files. An error names the user's files instead."""
    copies: dict[str, Path] = {}
    with tempfile.TemporaryDirectory(prefix=CARRIED) as scratch:

        def unpack(path: Path) -> Path:
            if not (file := files.pop(0)):
                return path
            if file["path"] not in copies:
                copies[file["path"]] = Path(scratch, *Path(os.path.normpath(file["path"])).parts[1:])
                join_pieces(file["pieces"], copies[file["path"]])
                for name, pieces in file.get("sidecars", {}).items():
                    join_pieces(pieces, copies[file["path"]].with_name(Path(name).name))
            return copies[file["path"]]

        try:
            written = read_written(jobs, folder=Path(folder), functions=FunctionReader(sent=list(functions)))
            yield with_files(written.specs, unpack)
        except InputError as error:
            message = str(error)
            for original, copy in copies.items():
                message = message.replace(str(copy), original)
            raise InputError(message) from None


def _run_spec(call: str, store: str, items: int = 0, confirm: bool = True, **uploaded: Any) -> None:
    from . import api

    with _unpacked(**uploaded) as specs:
        _join_ray()
        if call == "dry_run":
            _tell(answer=api.dry_run(specs, store))
        elif call == "pilot":
            _tell(answer=api.pilot(specs, store, items=items))
        else:
            run: Any = api.submit if call == "submit" else partial(api.calibrate, confirm=confirm)
            run(
                specs,
                store,
                on_start=lambda record: _tell(answer={"ended": False, "record": record.model_dump(mode="json")}),
                on_done=lambda record: _tell(answer={"ended": True, "record": record.model_dump(mode="json")}),
            )


def _run(call: str, arguments: dict[str, Any]) -> None:
    match call:
        case "submit" | "calibrate" | "dry_run" | "pilot":
            _run_spec(call, **arguments)
        case "list_jobs":
            _tell(answer=[record.model_dump(mode="json") for record in watching.list_jobs(**arguments)])
        case "status":
            _tell(answer=watching.status(**arguments).model_dump(mode="json"))
        case "query":
            _tell(answer=base64.b64encode(watching.pack_table(watching.query(**arguments))).decode())
        case "page":
            _tell(answer=watching.page(**arguments))
        case "logs":
            for line in watching.logs(**arguments):
                _tell(answer=line)
        case "stop":
            _tell(answer=watching.stop(**arguments))
        case "delete":
            watching.delete(**arguments)


def main(piece: str) -> int:
    """Answer the request in the uploaded file `piece`, and return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # It is how Ray stops a job.
    os.environ.pop("JSVC_ADDRESS", None)
    _tell(begun=True)
    try:
        request = json.loads(read_piece(piece))
        if request["version"] != version("jsvc"):
            raise InputError(f"the head has jsvc {version('jsvc')}, and you {request['version']}. Install the same.")
        _run(request["call"], request["arguments"])
        ending: dict[str, Any] = {"status": 0}
    except (InputError, RunError) as error:
        ending = {"status": 2 if isinstance(error, InputError) else 1, "error": str(error)}
    except OSError as error:
        ending = {"status": 1, "error": f"on the head: {error}."}
    except (KeyboardInterrupt, SystemExit):
        ending = {"status": 130}
    _tell(**ending)
    return ending["status"]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
