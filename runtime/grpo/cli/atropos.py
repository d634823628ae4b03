"""The commands for Atropos environments and trainers that run outside a run."""

import base64
import json
from pathlib import Path
from typing import Annotated

import typer

from grpo.cli.options import Context, Namespace, RunName
from grpo.models.pretrained import locate_model
from grpo.outputs.folder import Outputs
from grpo.plumbing.errors import RunError
from grpo.plumbing.settings import BACKLOG, LOOPBACK, bind
from grpo.spec import SpecError, load_run, parse_run
from grpo.spec.plan import PORTS, Role


def atropos_config(
    run: RunName,
    environment: Annotated[str | None, typer.Option(help="Its name, if the run has several.")] = None,
    url: Annotated[str | None, typer.Option(help="Where the script reaches the rollout API.")] = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the configuration with which an Atropos script joins a live run. It holds a secret."""
    from grpo.clients.atropos import configuration

    if Path(run).is_dir():
        outputs = Outputs(Path(run))
        if not outputs.access.exists():
            raise SpecError(f"{run}: no run is using this folder just now")
        access, spec = json.loads(outputs.access.read_bytes()), load_run(outputs.state / "spec.json").spec
        model, url, token = (
            locate_model(spec, Path(access["base"]), {}).name,
            url or access["url"],
            access["token"],
        )
    else:
        from grpo.cluster.kubectl import Kubectl
        from grpo_operator.manifests.run import TOKEN_KEY
        from grpo_operator.names import Names

        kubectl = Kubectl(namespace, context)
        spec = parse_run(kubectl.get(f"grporuns.grpo.dev/{run}")).spec
        token = base64.b64decode(kubectl.get(f"secret/{Names(run).token}")["data"][TOKEN_KEY]).decode()
        model, url = spec.model.name, url or f"http://{LOOPBACK}:{PORTS[Role.ROLLOUT]}"
    found = [each for each in spec.environments if each.atropos and environment in (None, each.name)]
    if len(found) != 1:
        names = ", ".join(each.name for each in spec.environments if each.atropos) or "none"
        raise SpecError(f"--environment: name one of the run's Atropos environments; it has {names}")
    typer.echo(configuration(spec, found[0], model, url, token), nl=False)


def atropos_api(
    state: Annotated[
        Path, typer.Option(help="The folder for the queue. The address stays the same with it.")
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = PORTS[Role.ROLLOUT],
    max_staleness: Annotated[
        int, typer.Option(min=0, help="A group that has waited for more batches is dropped.")
    ] = 3,
) -> None:
    """Serve Atropos's trajectory API alone, for a trainer of your own."""
    from grpo.atropos import queue, routes
    from grpo.clients.atropos import PREFIX
    from grpo.plumbing.http.serving import new_app, serve
    from grpo.rollout_role import with_atropos_apis

    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        listener = bind(host, port)
        listener.listen(BACKLOG)
    except OSError as error:
        raise RunError(f"{error.filename or f'{host}:{port}'}: {error.strerror}") from None
    with Outputs(state).lock("atropos-api"):
        store = queue.Queue(state / "queue.sqlite", max_staleness)
        typer.echo(f"http://{host}:{listener.getsockname()[1]}{PREFIX}/{store.state.key}")
        serve(
            with_atropos_apis(new_app("Rollout API"), {store.state.key: routes.create_app(store)}), listener
        )
