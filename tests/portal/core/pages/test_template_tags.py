from portal.core.pages.template_tags import changes


def test_a_preview_says_what_an_empty_setting_means():
    before = {"adjudicators": ["ana@example.com"], "spend_limit_usd": 0, "sampling_rate": 0.07}
    after = {"adjudicators": [], "spend_limit_usd": None, "sampling_rate": 0.0005, "request_digest": "ab"}
    assert changes(before, after) == [
        ("adjudicators", ["ana@example.com"], ["every admin"]),
        ("US dollars a month", ["0"], ["no limit"]),
        ("sampling rate", ["7%"], ["0.05%"]),
    ]
