// What must outlive a reload or an expired sign-in, kept for one person and one queue.

export const setup = JSON.parse(document.getElementById("setup").textContent);

export function recall(name, otherwise) {
  return JSON.parse(localStorage.getItem(`${setup.storage}:${name}`)) ?? otherwise;
}

export function keep(name, value) {
  const key = `${setup.storage}:${name}`;
  if (value === null) localStorage.removeItem(key);
  else localStorage.setItem(key, JSON.stringify(value));
}
