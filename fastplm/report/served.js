// The images and decisions are with `fastplm review`.
const token = new URLSearchParams(location.search).get("token");

function address(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, token })}`;
}

async function ask(path, query, options) {
  const response = await fetch(address(path, query), options);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const store = {
  page: (filters, from) => ask("/items", { ...filters, from, size: PAGE_SIZE }),
  decide: (changes) => ask("/decisions", {}, { method: "POST", body: JSON.stringify(changes), keepalive: true }),
  picture: (id, size) => ({ source: address(`/images/${id}`, { size }) }),
};
