// Requests to the daemon, with the token that this tab was given.

export const token = () => sessionStorage.getItem("token");

export const setToken = (text) => sessionStorage.setItem("token", text);

/** The answer's JSON. Throws an error with the daemon's message and `code`. */
export async function ask(path, options) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  const response = await fetch(path, { ...options, headers });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { code: answer.code });
  return answer;
}
