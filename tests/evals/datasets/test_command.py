import json


def test_a_file_goes_in_is_frozen_and_comes_out(served):
    (served.folder / "cases.csv").write_bytes("Cases\n\nID;Question\na;Où ?\nb;Hello\n".encode("utf-16"))
    datasets = "evals", "datasets"
    assert served.write(*datasets, "import", "smoke", "--from-file", "cases.csv")["added"] == 2
    served.write(*datasets, "edit", "smoke", "--case-id", "a", "--expected-calls", '[{"tool": "find"}]')
    assert served.write(*datasets, "freeze", "smoke")["version"] == 1

    exported = served.run(*datasets, "export", "smoke", "--version", "1", "--limit", "1").stdout
    rows = [json.loads(line) for line in exported.splitlines()]
    assert [(row["input"], row["expected_calls"]) for row in rows] == [
        ("Où ?", [{"tool": "find"}]),
        ("Hello", None),
    ]
    again = served.run(*datasets, "import", "smoke", "--from-file", "-", stdin=exported)
    assert "not repeated: 2 cases" in again.stdout
    (served.folder / "other.csv").write_text("id,input\na,Other\n")
    other = *datasets, "import", "smoke", "--from-file", "other.csv"
    assert served.refusal(*other)["code"] == "input_conflict"
    assert served.write(*other, "--on-conflict", "replace")["replaced"] == 1
    assert (
        served.refusal(*datasets, "import", "smoke", "--from-file", "absent.csv")["code"] == "unreadable_file"
    )
