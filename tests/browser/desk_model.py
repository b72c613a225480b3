"""What the review page should show and store after each thing that a person does. Written apart from it."""

from copy import deepcopy

from annotations.rubrics.schemas import RubricQuestion

BLANK = {"answers": {}, "note": "", "cannot_tell": False}


class DeskModel:
    def __init__(self, questions):
        self.questions = [RubricQuestion(**each) for each in questions]
        self.texts = {each.metric_name for each in self.questions if each.kind == "text"}
        self.saved, self.drafts, self.marks, self.history = {}, {}, {}, []
        # The server chooses each new item, so the test says which one came.
        self.new = self.earlier = self.revised = self.box = None
        self.marked = 0

    @property
    def item(self):
        return self.earlier or self.new

    @property
    def shown(self):
        return self.drafts.get(self.item) or self.saved.get(self.item) or BLANK

    @property
    def question(self):
        return self.questions[self.marked]

    @property
    def is_draft(self):
        return self.shown != self.saved.get(self.item, BLANK)

    def arrive(self):
        self._mark(self.marks.get(self.item, 0) if self.is_draft else 0)

    def reload(self):
        self.revised = None
        self._mark(self.marked)

    def type(self, text):
        """Words go to the box that has the focus, else to the marked text question, else to the note."""
        box = self.box or (self.question.metric_name if self.question.kind == "text" else "note")
        before = self.shown["note"] if box == "note" else self.shown["answers"].get(box, "")
        text = before + (" " if before and not self.box else "") + text
        self._edit(**{"note": text} if box == "note" else {"answers": self.shown["answers"] | {box: text}})
        self.box = box

    def choose(self, value):
        self._edit(answers=self.shown["answers"] | {self.question.metric_name: value}, cannot_tell=False)
        self._mark(min(self.marked + 1, len(self.questions) - 1))

    def next_question(self):
        self._mark((self.marked + 1) % len(self.questions))

    def enter(self):
        box, self.box = self.box, None
        is_last = self.question is self.questions[-1]
        if box is None or (box != "note" and is_last and box not in self.shown["answers"]):
            self.save()
        elif box != "note" and not is_last:
            self.next_question()

    def save(self):
        answer = self.shown
        missing = [
            each for each in self.questions if not (each.optional or each.metric_name in answer["answers"])
        ]
        if missing and not answer["cannot_tell"]:
            self._mark(self.questions.index(missing[0]))
            return
        self.revised = (self.item, self.saved[self.item]) if self.item in self.saved else None
        self._store(self.item, answer)
        self._move_on()

    def cannot_tell(self):
        self._edit(**self._written(self.shown) | {"cannot_tell": True})
        self.save()

    def skip(self):
        self.revised = None
        self.history.append(self.item)
        self._move_on()

    def back(self):
        if at := self.history.index(self.earlier) if self.earlier else len(self.history):
            self.earlier = self.history[at - 1]
            self.arrive()

    def forward(self):
        self.earlier = next(iter(self.history[self.history.index(self.earlier) + 1 :]), None)
        self.arrive()

    def undo(self):
        on_screen = self.item
        item, before = (self.earlier, None) if self.earlier else self.revised or (self.history[-1], None)
        written = self._written(self.drafts.get(item) or self.saved.get(item) or BLANK)
        self.revised, self.marks[item] = None, 0
        if before:
            self._store(item, before)
            self.earlier = item
            self._edit(answers=before["answers"] | written["answers"], note=written["note"] or before["note"])
            self.marks[item] = 0
        else:
            self.saved.pop(item, None)
            self.history.remove(item)
            self.earlier, self.new, self.drafts[item] = None, item, written
        if item != on_screen or not before:
            self.arrive()

    def _written(self, answer):
        texts = {name: text for name, text in answer["answers"].items() if name in self.texts}
        return BLANK | {"answers": texts, "note": answer["note"]}

    def _store(self, item, answer):
        self.saved[item] = deepcopy(answer)
        self.drafts.pop(item, None)
        self.history = [*(each for each in self.history if each != item), item]

    def _move_on(self):
        if self.earlier:
            self.earlier = None
            self.arrive()
        else:
            self.new = None

    def _edit(self, **changes):
        self.drafts[self.item] = self.shown | changes
        self.marks[self.item] = self.marked
        if not self.is_draft:
            del self.drafts[self.item]

    def _mark(self, index):
        self.marked = self.marks[self.item] = index
        self.box = self.question.metric_name if self.question.kind == "text" else None
