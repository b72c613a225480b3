// Under each list of scenes in the gate form, offers the scenes of recent suites and replays.
{
  const names = JSON.parse(document.getElementById("test-choices").textContent);

  const offer = (box) => {
    if (!names.length || box.parentElement.querySelector(".recorded")) return;
    const select = document.createElement("select");
    select.className = "recorded";
    select.ariaLabel = "Add a recorded scene";
    select.append(new Option("Add a scene…", ""), ...names.map((name) => new Option(name, name)));
    select.addEventListener("change", () => {
      const others = box.value.split("\n").filter((line) => line.trim() && line !== select.value);
      box.value = [...others, select.value].join("\n");
      select.value = "";
      box.focus();
    });
    box.after(select);
  };

  const offerAll = () => document.querySelectorAll("[data-tests]").forEach(offer);
  offerAll();
  document.addEventListener("click", ({ target }) => target.matches("[data-add-row]") && offerAll());
}
