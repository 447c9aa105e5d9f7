import json

import pytest

from tfrl.runs.redaction import redacted

SECRETS = "token api_token apiKey APIKEY x-api-key key password db_passwd pwd clientSecret "
SECRETS += "AWS_SECRET_ACCESS_KEY Authorization auth credentials private_key"


@pytest.mark.parametrize("name", SECRETS.split())
def test_a_secret_is_found_by_its_name_wherever_it_lies(name):
    places = [
        {name: "s3cr3t"},
        {name: ["user", "s3cr3t"]},
        {"plants": [{"login": {name: "s3cr3t"}}]},
        json.dumps({"login": {name: "s3cr3t"}}),
        {"url": f"https://plant.test/feed?rate=2&{name}=s3cr3t"},
        {"url": "opc.tcp://user:s3cr3t@plant.test:4840"},
        f"make(rate=2, {name}=s3cr3t)",
        f"failed with kwargs ({{'{name}': 'my s3cr3t'}})",
    ]
    assert "s3cr3t" not in str(redacted(places))


def test_ordinary_arguments_stay():
    values = {"max_tokens": 5, "goal_key": "pos", "num_keys": 2, "author": "me", "use_auth": True}
    values |= {"passengers": (1, 2), "url": "http://plant.test/a?b=1", "json": '{"g":1}'}
    assert redacted(values) == values
