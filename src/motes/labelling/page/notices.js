// Short messages over the image.

import { $ } from "./client.js";

let timer;

/** The server's messages are clauses. This makes a sentence of one, unless it starts with a file's name. */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/[^.]$/, "$&.");

/** Show a message for some seconds, or until `notify("")`. */
export function notify(text, { failed = false, seconds = 6 } = {}) {
  clearTimeout(timer);
  Object.assign($("notice"), { textContent: text && sentence(text), hidden: !text });
  $("notice").classList.toggle("failed", failed);
  if (Number.isFinite(seconds)) timer = setTimeout(() => ($("notice").hidden = true), 1000 * seconds);
}

/** An event handler that shows the error if `action` fails. */
export function reporting(action) {
  return async (...values) => {
    try {
      return await action(...values);
    } catch (error) {
      notify(error.message, { failed: true });
    }
  };
}
