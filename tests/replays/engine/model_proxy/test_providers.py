"""Where a live call and its key go. Every address is brought to the scripted provider on loopback."""

import os
import re
from datetime import datetime
from itertools import permutations
from unittest.mock import patch

import httpx
import openai
import pytest

from replays.engine.model_proxy.apis import aws
from replays.engine.model_proxy.providers import base_url_advice, own_hosts
from tests.replays.engine.model_proxy.clients import (
    AzureChat,
    AzureResponses,
    Chat,
    Converse,
    Gemini,
    Messages,
)
from tests.replays.engine.model_proxy.proxy_setup import _HTTP, KEYS, user
from tests.support.model_apis import Said

SECRETS = [value for name, value in KEYS.items() if "KEY" in name]
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com"


@pytest.fixture(autouse=True)
def answering(provider):
    provider.answer = Said("Hello.")


def secrets_sent(provider):
    return [secret for secret in SECRETS if secret in str(provider.headers[0])]


@pytest.mark.parametrize(
    ("client", "url", "key"),
    [
        (Chat, "https://api.openai.com/v1/chat/completions", "OPENAI_API_KEY"),
        (
            AzureChat,
            "https://shop.openai.azure.com/openai/deployments/m/chat/completions?api-version=2024-10-21",
            "AZURE_OPENAI_API_KEY",
        ),
        (
            AzureResponses,
            "https://shop.openai.azure.com/openai/responses?api-version=2025-04-01-preview",
            "AZURE_OPENAI_API_KEY",
        ),
        (Messages, "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
        (
            Gemini,
            "https://generativelanguage.googleapis.com/v1/models/m:generateContent",
            "GEMINI_API_KEY",
        ),
        (Converse, f"{BEDROCK}/model/m/converse", "AWS_ACCESS_KEY_ID"),
    ],
)
def test_a_call_goes_to_its_own_provider_with_only_its_own_key(as_agent, provider, client, url, key):
    trial = as_agent("live", KEYS)
    client().ask("Hi")
    assert (trial.urls, secrets_sent(provider)) == ([url], [KEYS[key]])


@pytest.mark.parametrize(
    ("client", "variable"),
    [
        (Chat, "OPENAI_BASE_URL"),
        (Chat, "OPENAI_API_BASE"),
        (Messages, "ANTHROPIC_BASE_URL"),
        (Messages, "ANTHROPIC_API_URL"),
        (Gemini, "GOOGLE_GEMINI_BASE_URL"),
        (Converse, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    ],
)
def test_the_users_own_address_wins(as_agent, client, variable):
    keys = KEYS | dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "the-gateways-key")
    trial = as_agent("live", keys | {variable: "https://gateway.test/team/"})
    client().ask("Hi")
    assert re.match(r"https://gateway\.test/team/\w", trial.urls[0])


@pytest.mark.parametrize(("client", "variable"), [(Chat, "OPENAI_API_BASE"), (Messages, "ANTHROPIC_API_URL")])
def test_a_providers_own_key_does_not_follow_a_variable_that_its_client_ignores(as_agent, client, variable):
    trial = as_agent("live", KEYS | {variable: "https://another-provider.test"})
    with pytest.raises(Exception, match=r"Export \w+_BASE_URL too"):
        client().ask("Hi")
    assert trial.urls == []


@pytest.mark.parametrize(("exported", "read"), [*permutations(["OPENAI_BASE_URL", "OPENAI_API_BASE"])])
def test_only_the_exported_key_goes_to_the_address_in_the_other_variable(as_agent, exported, read):
    trial = as_agent("live", {exported: "https://one.test", "OPENAI_API_KEY": "for-one"})

    def ask(key):
        client = openai.OpenAI(base_url=os.environ[read], api_key=key, http_client=_HTTP)
        client.chat.completions.create(model="m", messages=[user("Hi")])

    ask("for-one")
    with pytest.raises(Exception, match=f"Export {read} too"):
        ask("for-its-own-fallback")
    assert trial.urls == ["https://one.test/chat/completions"]


def test_two_variables_for_one_api_keep_their_own_addresses(as_agent):
    trial = as_agent("live", {"OPENAI_BASE_URL": "https://one.test", "OPENAI_API_BASE": "https://two.test"})
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        client = openai.OpenAI(base_url=os.environ[name], api_key=name, http_client=_HTTP)
        client.chat.completions.create(model="m", messages=[user("Hi")])
    assert trial.urls == ["https://one.test/chat/completions", "https://two.test/chat/completions"]


@pytest.mark.parametrize(
    ("client", "variable", "key"),
    [
        (Chat, "OPENAI_API_KEY", "sk-or-v1-scripted"),
        (Chat, "OPENAI_API_KEY", "sk-ant-scripted"),
        (Chat, "OPENAI_API_KEY", "sk-" + "0" * 32),
        (Chat, "OPENAI_API_KEY", "ollama"),
        (Messages, "ANTHROPIC_API_KEY", "sk-or-v1-scripted"),
        (Messages, "ANTHROPIC_AUTH_TOKEN", "a-gateways-token"),
        (Gemini, "GEMINI_API_KEY", "sk-a-gateways-key"),
    ],
)
def test_another_providers_key_is_never_sent_to_a_default_address(as_agent, client, variable, key):
    trial = as_agent("live", {variable: key})
    with pytest.raises(Exception, match=r"Export \w+_BASE_URL"):
        client().ask("Hi")
    assert (trial.log.fault.code, trial.urls, trial.spending.calls) == ("provider_not_configured", [], 0)
    assert key not in trial.log.fault.message


@pytest.mark.parametrize(
    ("environ", "url"),
    [
        (KEYS, "https://shop.openai.azure.com/openai/deployments/"),
        (
            KEYS | {"OPENAI_API_BASE": "https://gateway.test"},
            "https://shop.openai.azure.com/openai/deployments/",
        ),
        (KEYS | {"OPENAI_BASE_URL": "https://api.openai.com/v1"}, "https://shop.openai.azure.com/openai/"),
        (KEYS | {"OPENAI_BASE_URL": "https://gateway.test"}, "https://shop.openai.azure.com/openai/"),
        ({"OPENAI_BASE_URL": "https://gateway.test/openai"}, "https://gateway.test/openai/deployments/"),
        ({}, None),
    ],
)
def test_an_azure_client_that_reads_openais_variable_reaches_azure(as_agent, environ, url):
    trial = as_agent("live", environ)
    address = f"{os.environ['OPENAI_BASE_URL']}/deployments/m/chat/completions?api-version=2024-10-21"
    got = _HTTP.post(address, json={"messages": [user("Hi")]}, headers={"api-key": "azure-scripted"})
    if url:
        assert trial.urls[0].startswith(url)
    else:
        assert ("Export AZURE_OPENAI_ENDPOINT" in got.text, trial.urls) == (True, [])


def test_only_an_agent_that_uses_azure_gets_its_variables(as_agent):
    assert not [name for name in as_agent("recorded", {}).proxy.environment if "AZURE" in name]


def advised(host):
    """The client's argument, exactly as the advice spells it."""
    argument = re.fullmatch(
        r"Give the model's client (.*), so that the trial serves it\.", base_url_advice(host)
    )
    return eval(f"dict({argument[1]})", {"os": os})


def advised_agent(host):
    import anthropic

    options = advised(host)
    if "anthropic" in host:
        agent, make = Messages(), lambda: anthropic.Anthropic(http_client=_HTTP, **options)
    elif "azure" in host:
        agent, make = AzureChat(), lambda: openai.AzureOpenAI(api_version="v1", http_client=_HTTP, **options)
    elif "googleapis" in host:
        agent, make = Gemini(), lambda: Gemini().client(**options["http_options"])
    elif "amazonaws" in host:
        agent, make = Converse(), lambda: Converse().client(**options)
    else:
        agent, make = Chat(), lambda: openai.OpenAI(api_key="its-own", http_client=_HTTP, **options)
    agent.client = make
    return agent


@pytest.mark.parametrize(
    ("host", "path"),
    [
        ("openrouter.ai", "/api/v1/chat/completions"),
        ("api.groq.com", "/openai/v1/chat/completions"),
        ("api.openai.com", "/v1/chat/completions"),
        ("api.anthropic.com", "/v1/messages"),
        ("other.openai.azure.com", "/openai/deployments/m/chat/completions?api-version=v1"),
        ("generativelanguage.googleapis.com", "/v1/models/m:generateContent"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "/model/m/converse"),
    ],
)
def test_the_advice_for_a_base_url_in_code_works_in_a_trial_and_outside(as_agent, host, path):
    assert f"'https://{host}" in str(advised(host))
    trial = as_agent("recorded-then-live", KEYS)
    agent = advised_agent(host)
    assert agent.ask("Where is 7?") == ("", [("lookup", {"id": 7})])
    assert agent.give({"state": "lost"}) == ("Hello.", [])
    assert trial.urls == [f"https://{host}{path}"]


@pytest.mark.parametrize(
    "host", ["127.0.0.1:9", "example.test", "openrouter.ai.example.test", "openrouter.ai@example.test", ""]
)
def test_the_prefix_leads_only_to_a_model_provider(as_agent, host):
    trial = as_agent("live", KEYS)
    got = _HTTP.post(f"{os.environ['REPLAYPROOF_MODELS_URL']}{host}/v1/chat/completions", json={})
    assert (got.status_code, trial.log.fault.code, trial.urls) == (400, "provider_not_configured", [])
    assert base_url_advice(host) is None


def test_the_advice_for_vertex_ai_works(as_agent, monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    exported = dict(re.findall(r"(\w+)=(\w+)", base_url_advice("us-central1-aiplatform.googleapis.com")))
    assert exported["GOOGLE_GENAI_USE_VERTEXAI"] == "false"
    as_agent("recorded", exported)
    assert Gemini().ask("Where is 7?") == ("", [("lookup", {"id": 7})])


def test_the_users_own_gateways_are_known():
    environ = {"OPENAI_BASE_URL": "http://localhost:11434/v1", "ANTHROPIC_API_URL": "https://Gateway.test"}
    assert own_hosts(environ | {"OPENAI_API_BASE": "http://[bad"}) == {"localhost:11434", "gateway.test:443"}


def test_a_bedrock_call_is_signed_as_botocore_would_for_the_real_address(as_agent, provider):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    trial = as_agent("live", KEYS | {"AWS_SESSION_TOKEN": "scripted-token"})
    agent = Converse()
    agent.model = "arn:aws:bedrock:us-west-2:1:inference-profile/us.claude-v1:0"
    agent.client = lambda: Converse().client(region_name="us-west-2")
    agent.ask("Hi")
    [url], got = trial.urls, provider.headers[0]
    assert url.startswith("https://bedrock-runtime.us-west-2.amazonaws.com/model/arn%3Aaws")
    assert (got["Host"], trial.model_calls[0]["model"]) == (httpx.URL(url).host, agent.model)
    expected = AWSRequest("POST", url, {"Content-Type": got["Content-Type"]}, provider.raw[0])
    signer = SigV4Auth(
        Credentials("scripted-id", "scripted-secret", "scripted-token"), "bedrock", "us-west-2"
    )
    then = datetime.strptime(got["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
    with patch("botocore.auth.get_current_datetime", return_value=then):
        signer.add_auth(expected)
    assert got["Authorization"] == expected.headers["Authorization"]


def test_a_bedrock_api_key_takes_the_place_of_the_agents_signature(as_agent, provider):
    trial = as_agent("live", {"AWS_BEARER_TOKEN_BEDROCK": "scripted", "AWS_DEFAULT_REGION": "eu-west-1"})
    Converse().ask("Hi")
    assert (trial.urls, provider.headers[0]["Authorization"]) == (
        [f"{BEDROCK}/model/m/converse"],
        "Bearer scripted",
    )


def test_a_call_signed_with_other_keys_is_not_made_in_the_name_of_the_environments(as_agent):
    trial, agent = as_agent("live", KEYS), Converse()
    agent.client = lambda: Converse().client(aws_access_key_id="other", aws_secret_access_key="other")
    with pytest.raises(Exception, match="export-credentials"):
        agent.ask("Hi")
    assert trial.urls == []


@pytest.mark.parametrize("mode", ["recorded", "live"])
def test_boto3_looks_for_no_credentials_in_a_trial(as_agent, provider, tmp_path, mode):
    (tmp_path / "config").write_text(f"[profile shop]\ncredential_process = touch {tmp_path / 'asked'}\n")
    environ = {
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_PROFILE": "shop",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": provider.root,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": provider.root,
        "AWS_EC2_METADATA_DISABLED": "false",
    }
    trial = as_agent(mode, environ)
    if mode == "recorded":
        assert Converse().ask("Where is 7?")[1] == [("lookup", {"id": 7})]
    else:
        with pytest.raises(Exception, match="export-credentials"):
            Converse().ask("Hi")
    assert ((tmp_path / "asked").exists(), provider.paths, trial.urls) == (False, [], [])


def test_frames_are_found_however_the_stream_is_cut_and_a_damaged_one_is_not_read():
    frames = [aws.write_frame("messageStart", {"role": "é"}), aws.write_frame("messageStop", {})]
    assert list(aws.split_frames(bytes([byte]) for byte in b"".join(frames))) == frames
    assert aws.read_frame(frames[1])[0][":event-type"] == "messageStop"
    damaged = (frames[0][:-1], frames[0].replace(b"role", b"rule"), bytes(16), b"")
    assert [aws.read_frame(frame) for frame in damaged] == [None] * 4
