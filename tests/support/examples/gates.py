def add_rows(team, number):
    pass


def examples(team):
    return {}
