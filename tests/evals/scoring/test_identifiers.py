from evals.scoring.tool_calls.identifiers import identifiers_in


def test_the_punctuation_after_an_identifier_is_no_part_of_it():
    assert identifiers_in("Ask ben@x.example. It is BK-20417-, I think.") == ["ben@x.example", "BK-20417"]
