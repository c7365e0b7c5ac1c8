// The whole images, each with a frame around the window that the figures show.

const viewer = document.querySelector("#overview motes-viewer");
const buttons = [...document.querySelectorAll("#overview .choices button")];

function show(button) {
  const { bounds, window, caption } = JSON.parse(button.dataset.image);
  for (const other of buttons) other.ariaPressed = other === button;
  viewer.show({ bounds, picture: button.querySelector("img") });
  viewer.layers = [{ shapes: [{ box: window }], colour: "#fff", width: 3 }];
  document.querySelector("#overview p").textContent = caption;
}

for (const button of buttons) button.onclick = () => show(button);
viewer.onkeydown = (event) => viewer.handleKey(event);
show(buttons[0]);
