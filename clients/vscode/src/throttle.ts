import { setTimeout } from "node:timers/promises";

/** Runs `work` once at a time with a pause after it, and again if it was asked for meanwhile. */
export function throttled(
  pauseMs: number,
  work: () => Promise<void> | void,
  onError: (error: unknown) => void,
): () => void {
  let wanted = false;
  let running = false;
  const run = async () => {
    running = true;
    while (wanted) {
      wanted = false;
      await Promise.resolve().then(work).catch(onError);
      await setTimeout(pauseMs);
    }
    running = false;
  };
  return () => {
    wanted = true;
    if (!running) void run();
  };
}
