// The list of classes, and the dialog that adds, renames and removes them.

import { $, element } from "./client.js";
import { sentence } from "./notices.js";

export function setUpClasses(session, editor, chooseClass) {
  let drawn, edited;

  function render() {
    const { classes, sample } = session.state;
    if (!editor.classOf(editor.label)) editor.label = classes[0].id;
    const content = JSON.stringify([classes, editor.label]);
    if (content === drawn) return;
    drawn = content;
    const focused = [...$("classes").querySelectorAll("button")].indexOf(document.activeElement);
    $("classes").replaceChildren(...classes.map((each, at) => row(each, at, !sample)));
    $("classes").querySelectorAll("button")[focused]?.focus();
    editor.changed();
  }

  function row(kind, position, editable) {
    const swatch = element("i", { className: "swatch" });
    swatch.style.setProperty("--colour", kind.colour);
    const choose = element(
      "button",
      { className: "row grow", role: "radio", ariaChecked: kind.id === editor.label, onclick: () => chooseClass(kind.id) },
      swatch,
      element("span", { className: "cut", title: kind.name }, kind.name),
      position < 9 ? element("kbd", { className: "faint" }, position + 1) : "",
      element("span", { className: "grow" }),
      element("output", {}, kind.objects.toLocaleString()),
    );
    const edit = element("button", { className: "link", ariaLabel: `Edit ${kind.name}`, onclick: () => open(kind) }, "Edit");
    return element("div", {}, choose, editable ? edit : "");
  }

  function open(kind) {
    edited = kind;
    $("class-title").textContent = kind ? "Edit the class" : "Add a class";
    $("class-name").value = kind?.name ?? "";
    $("class-size").value = (kind ?? editor.classOf(editor.label)).point_size;
    $("class-failure").textContent = "";
    $("remove-class").hidden = !kind;
    $("class-dialog").showModal();
    $("class-name").select();
  }

  async function send(route, body) {
    try {
      await session.sync();
      const label = await session.post(route, body);
      await session.sync();
      editor.label = label ?? editor.label;
      render();
      $("class-dialog").close();
    } catch (error) {
      $("class-failure").textContent = sentence(error.message);
    }
  }

  $("add-class").onclick = () => open(null);
  $("remove-class").onclick = () => send("classes/remove", { id: edited.id });
  $("class-form").onsubmit = (event) => {
    event.preventDefault();
    send("classes", { id: edited?.id, name: $("class-name").value, point_size: $("class-size").valueAsNumber });
  };
  session.addEventListener("state", render);
  editor.addEventListener("change", render);
  render();
}
