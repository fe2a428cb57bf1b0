import pytest
from pydantic import TypeAdapter, ValidationError

from wakeful.state.common.secrets import Secrets
from wakeful.triggers.registry import TriggerConfig, trigger_problems

parse = TypeAdapter(list[TriggerConfig]).validate_python


@pytest.mark.parametrize(
    ("trigger", "cause"),
    [
        ({"cron": "0 0 31 4 *"}, "can never fire"),
        ({"cron": "0 0 0 * * *"}, "five fields"),
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "@reboot"}, "@daily"),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "not a time zone"),
        ({"every": "500ms"}, "1s at least"),
        ({"every": "1m", "watch": "*"}, "two triggers"),
        ({"evry": "1m"}, "did you mean `every`"),
        ({"at": "09:00"}, "date and time"),
        ({"watch": []}, "at least 1"),
        ({"watch": "*", "filter": "path =="}, "not JMESPath"),
        ({"watch": "*", "filter": "endswith(path, 'a')"}, "no function endswith"),
        ({"webhook": "token", "filter": 'body.action == "opened"'}, "the text 'opened'"),
        ({"webhook": "token", "filter": "body.draft == false"}, "backticks"),
        ({"webhook": "token", "filter": 'headers."X-Event"'}, "lower case"),
        ({"webhook": "token", "name": "a/b"}, "not a name"),
    ],
)
def test_a_bad_trigger_is_refused_with_its_cause(trigger, cause):
    with pytest.raises(ValidationError, match=cause):
        parse([trigger])


def test_spellings_of_one_source_have_one_identity():
    pairs = [({"every": "10 min"}, {"every": 600}), ({"cron": "0  9 * * MON"}, {"cron": "0 9 * * mon"})]
    for pair in pairs:
        first, second = parse(pair)
        assert first.identity == second.identity


def test_problems_beyond_single_values_have_their_place():
    triggers = [
        {"webhook": "token"},
        {"webhook": "token", "secret_env": "UNSET"},
        {"webhook": "standard", "secret_env": "PLAIN", "name": "x"},
        {"every": "1m", "on_change": True},
    ]
    problems = trigger_problems(parse(triggers), Secrets({"PLAIN": "not base64!"}))
    places = [(0, "secret_env"), (1,), (1, "secret_env"), (2, "secret_env"), (3, "on_change")]
    assert [place for place, _ in problems] == places
