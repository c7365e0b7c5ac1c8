// What the pages that talk to a server share.

export const $ = (id) => document.getElementById(id);

export class ServerDown extends Error {
  message = "Motes is not answering. Check that it is still running in your terminal.";
}

/** The response to a request. `json` is posted as the body. Throws an error whose message is meant for the user. */
export async function request(url, { json, ...options } = {}) {
  const body = json && { method: "POST", body: JSON.stringify(json), headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, { ...body, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new ServerDown();
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The server answered ${response.status}.`), { status: response.status });
}

export async function requestJson(url, options) {
  return (await request(url, options)).json();
}

/** A new element with these properties and children. Strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function plural(count, noun, nouns = `${noun}s`) {
  return `${count.toLocaleString()} ${count === 1 ? noun : nouns}`;
}
