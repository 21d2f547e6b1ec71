import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

/** Where the socket and the state are, by the rules of `subagent_protocol.places`. */
export function places(env: NodeJS.ProcessEnv): { socket: string; state: string } {
  const home = env.HOME || homedir();
  if (env.SUBAGENTD_HOME) {
    const folder = resolve(env.SUBAGENTD_HOME.replace(/^~(?=\/|$)/, () => home));
    return { socket: join(folder, "daemon.sock"), state: join(folder, "state") };
  }
  const xdg = (value: string | undefined, fallback: string) =>
    value && isAbsolute(value) ? value : fallback;
  const base = xdg(env.XDG_STATE_HOME, join(home, ".local/state"));
  return {
    socket: join(xdg(env.XDG_RUNTIME_DIR, base), "subagentd/daemon.sock"),
    state: join(base, "subagentd"),
  };
}
