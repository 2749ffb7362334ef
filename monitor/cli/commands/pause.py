from calwatch.cli.acting import Actor, Reason, acting
from calwatch.cli.app import DEFAULT_CONFIG, AsJson, ConfigPath, ModelName, Now, app
from calwatch.cli.events import print_events


@app.command()
def pause(
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    by: Actor = None,
    reason: Reason = "",
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Hold a model's repairs. It is still watched, and alarms still go out.

    Example: calwatch pause -m fraud --reason "card-testing attack under way"
    """
    with acting(config, model, by, reason, now) as act:
        print_events(act.pause(), as_json, none="Repairs were paused already.")


@app.command()
def resume(
    config: ConfigPath = DEFAULT_CONFIG,
    model: ModelName = None,
    by: Actor = None,
    reason: Reason = "",
    now: Now = None,
    as_json: AsJson = False,
) -> None:
    """Release a model's repairs, after a pause or a manual rollback.

    It also accepts a label feed that has become thinner as the new normal.

    Example: calwatch resume -m fraud --reason "attack over, dates excluded"
    """
    with acting(config, model, by, reason, now) as act:
        print_events(act.resume(), as_json, none="Repairs were not paused.")
