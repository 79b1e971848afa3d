// @ts-check
// Tells `haschk` of each finished download, and of how it came about. All judging happens there.

/** @typedef {{initiator?: string, top?: string, chain: string[]}} Route */

const HOST = "org.flexcrypt.haschk";
const MAX_ROUTES = 1000;

/** The requests under way, by id. @type {Map<string, Promise<Route>>} */
const requests = new Map();

/** Writes to the session's storage, which outlasts this worker, go one at a time. */
let saving = Promise.resolve();

/** @param {string} key @param {Promise<Route>} route */
function remember(key, route) {
  saving = saving.then(async () => {
    const { keys = [] } = await chrome.storage.session.get("keys");
    const kept = [...keys.filter((/** @type {string} */ it) => it !== key), key];
    await chrome.storage.session.remove(kept.splice(0, kept.length - MAX_ROUTES));
    await chrome.storage.session.set({ keys: kept, [key]: await route });
  }).catch(console.error);
}

/** @param {chrome.webRequest.WebRequestBodyDetails} request @returns {Promise<Route>} */
async function begin({ initiator, tabId, type, url }) {
  // An address that the user typed, or a link in the page itself, needs no word from the tab.
  const isOwn = type === "main_frame" && initiator !== "null";
  const tab = isOwn || tabId < 0 ? undefined : await chrome.tabs.get(tabId).catch(() => undefined);
  return { initiator, top: tab?.url, chain: [url] };
}

/** @type {chrome.webRequest.RequestFilter} */
const filter = { urls: ["<all_urls>"], types: ["main_frame", "sub_frame", "object", "other"] };

chrome.webRequest.onBeforeRequest.addListener((request) => {
  const earlier = requests.get(request.requestId);
  const route = earlier?.then((it) => ({ ...it, chain: [...it.chain, request.url] })) ?? begin(request);
  requests.set(request.requestId, route);
  remember(`url ${request.url}`, route);
}, filter);

for (const event of [chrome.webRequest.onCompleted, chrome.webRequest.onErrorOccurred]) {
  event.addListener(({ requestId }) => void requests.delete(requestId), filter);
}

/** @param {string} key @returns {Promise<Route | undefined>} */
async function recall(key) {
  await saving;
  return (await chrome.storage.session.get(key))[key];
}

/**
 * A `data:` link makes no request and names no domain, so the page in view must answer for it.
 * @param {chrome.downloads.DownloadItem} item @returns {Promise<Route | undefined>}
 */
async function routeWithoutRequest({ finalUrl }) {
  if (!finalUrl.startsWith("data:")) return undefined;
  const [tab] = await chrome.tabs.query({ active: true, lastFocusedWindow: true });
  return { top: tab?.url, chain: [] };
}

// Kept apart from the requests, so that a page cannot crowd it out during a long download.
chrome.downloads.onCreated.addListener((item) => {
  const route = recall(`url ${item.finalUrl}`).then((it) => it ?? routeWithoutRequest(item));
  saving = route.then((it) => it && chrome.storage.session.set({ [`download ${item.id}`]: it })).catch(console.error);
});

chrome.downloads.onChanged.addListener(async ({ id, state }) => {
  if (state?.current !== "complete") return;
  const [item] = await chrome.downloads.search({ id });
  const route = (await recall(`download ${id}`)) ?? { chain: [item.url, item.finalUrl] };
  chrome.storage.session.remove(`download ${id}`);
  const message = { file: item.filename, referrer: item.referrer, ...route };
  const { warning } = await chrome.runtime.sendNativeMessage(HOST, message).catch((error) => ({
    warning: `${item.filename} was not checked (${error.message}). Run "haschk install-host".`,
  }));
  if (warning) chrome.tabs.create({ url: `warning.html#${encodeURIComponent(warning)}` });
});
