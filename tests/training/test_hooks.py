from contextlib import contextmanager

import medkco
from medkco.training import hooks
from medkco.training.pretraining.task import PretrainingTask


def test_hooks_enclose_the_steps_after_the_first_but_no_validation(
    synthetic_manifest, tiny_settings, tmp_path, monkeypatch
):
    events = []

    @contextmanager
    def record_context():
        events.append("enter")
        yield
        events.append("exit")

    def record_calls(method_name, event):
        method = getattr(PretrainingTask, method_name)

        def call_method(*arguments):
            events.append(event)
            return method(*arguments)

        monkeypatch.setattr(PretrainingTask, method_name, call_method)

    monkeypatch.setattr(hooks, "CPU_STEADY_STATE_HOOKS", [record_context])
    record_calls("forward", "step")
    record_calls("run_validation", "validate")
    settings = tiny_settings | {"recipe": "baseline", "steps": 5, "runtime.validate_every": 3}
    medkco.train(synthetic_manifest, "cfp", out=tmp_path / "run", settings=settings)
    assert " ".join(events) == "step enter step step exit validate enter step step exit validate"
