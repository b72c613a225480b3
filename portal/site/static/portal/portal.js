// Small comforts. Every page works without them.

async function copy(button) {
  const source = button.closest(".with-copy")?.querySelector("pre") ?? button;
  let outcome = "Copied";
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Browsers give no clipboard to a page on plain HTTP.
    getSelection().selectAllChildren(source);
    outcome = "Press Ctrl-C to copy";
  }
  button.dataset.copied = document.getElementById("announcer").textContent = outcome;
  setTimeout(() => delete button.dataset.copied, 1500);
}

for (const command of document.querySelectorAll("pre.command")) {
  const box = Object.assign(document.createElement("div"), { className: "with-copy" });
  const button = Object.assign(document.createElement("button"), { type: "button", className: "copy", textContent: "Copy" });
  button.dataset.copy = "";
  command.replaceWith(box);
  box.append(command, button);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});

document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") for (const menu of document.querySelectorAll(".menu[open]")) menu.open = false;
});

// Some pages, such as a failed sign-in, answer a POST themselves. Back to one would ask to send it again.
if ("answersPost" in document.body.dataset) history.replaceState(null, "", location.href);

// An error stands at its field, which may be far down a long form or in a closed section.
const invalid = document.querySelector("form[method=post] [aria-invalid=true]");
if (invalid) {
  invalid.closest("details")?.setAttribute("open", "");
  invalid.focus();
  invalid.scrollIntoView({ block: "center" });
}

const SECOND_CLICK_MS = 5000;
let sentAt = -Infinity;
addEventListener("pageshow", () => (sentAt = -Infinity));
addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
  // A second request would make the browser drop the first answer, and any session that came with it.
  if (event.timeStamp - sentAt < SECOND_CLICK_MS) return event.preventDefault();
  sentAt = event.timeStamp;
});

// Filters live in the address, which is easier to share without the empty ones.
for (const form of document.querySelectorAll("form[data-tidy]")) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}

for (const form of document.querySelectorAll("form[data-selection]")) {
  const boxes = [...form.querySelectorAll("[name=run_ids]")];
  const labels = [...form.querySelectorAll("[data-ticked]")].map((label) => [label, label.textContent]);
  const showCount = () => {
    const ticked = boxes.filter((box) => box.checked).length;
    for (const [label, all] of labels) label.textContent = ticked ? `the ${ticked} ticked` : all;
  };
  form.addEventListener("change", ({ target }) => {
    if (target.matches("[data-tick-all]")) for (const box of boxes) box.checked = target.checked;
    showCount();
  });
  addEventListener("pageshow", showCount);
}
