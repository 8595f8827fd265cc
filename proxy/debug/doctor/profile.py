"""Which profile `tokenmend serve` would choose for the probed model, and why."""

from dataclasses import replace

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.debug.doctor.endpoint import Options
from proxy.engines.http.transport import HttpTransport
from proxy.wire.errors import ApiError


async def chosen_target(config: Config, options: Options) -> Target | None:
    """None if the endpoint cannot be discovered. The probes then say what is wrong with it."""
    transport = HttpTransport(replace(config, engine_parsers="off"))  # so that nothing is generated
    try:
        target = (await transport.discover(options.key and f"Bearer {options.key}")).for_model(options.model)
    except ApiError:
        return None
    finally:
        await transport.close()
    return replace(
        target,
        reasons={"profile": options.without_key(target.reasons["profile"])},
        warnings=tuple(
            options.without_key(each) for each in target.warnings if "--engine-parsers" not in each
        ),
    )
