// Under a row's arguments, offers those that were recorded of its tool, with their values.
{
  const recorded = new Map(Object.entries(JSON.parse(document.getElementById("call-choices").textContent)));

  const toolOf = (box) => box.closest(".rule-row").querySelector(`[data-field=${box.dataset.argumentsOf}] input`);

  const offer = (box) => {
    box.parentElement.querySelector(".recorded")?.remove();
    const names = Object.entries(recorded.get(toolOf(box).value.trim()) ?? {});
    if (!names.length) return;
    const select = document.createElement("select");
    select.className = "recorded";
    select.ariaLabel = "Add a recorded argument";
    select.append(new Option("Add a recorded argument…", ""));
    for (const [name, values] of names) {
      const group = select.appendChild(document.createElement("optgroup"));
      group.label = name;
      group.append(...values.map((value) => new Option(value, `${name} = ${value}`)));
      group.append(new Option(values.length ? "Another value…" : "Type a value…", `${name} = `));
    }
    select.addEventListener("change", () => {
      const nameIn = (line) => line.split("=")[0].trim();
      const others = box.value.split("\n").filter((line) => line.trim() && nameIn(line) !== nameIn(select.value));
      box.value = [...others, select.value].join("\n");
      select.value = "";
      box.focus();
    });
    box.after(select);
  };

  const boxes = () => [...document.querySelectorAll("[data-arguments-of]")];
  boxes().forEach(offer);
  document.addEventListener("input", ({ target }) => boxes().filter((box) => toolOf(box) === target).forEach(offer));
}
