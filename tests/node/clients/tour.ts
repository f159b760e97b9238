// What every client script does with the built-in server, and reports as one line of JSON.

type OnProgress = (step: { progress: number }) => void;

/** The parts of a client that differ between the SDK's major versions. */
export interface Tourist {
  listTools(): Promise<{ tools: { name: string }[] }>;
  call(name: string, args: Record<string, unknown>, onProgress?: OnProgress): Promise<unknown>;
}

export const identity = { name: "e2e", version: "1" };
export const requestInit = { headers: { Authorization: "Bearer from-a-client" } };

export function textOf(result: unknown): string | undefined {
  return (result as { content: { text?: string }[] }).content[0]?.text;
}

export async function tour(client: Tourist, version: string | undefined): Promise<void> {
  const progress: number[] = [];
  const onProgress: OnProgress = (step) => progress.push(step.progress);
  const report = {
    version,
    tools: (await client.listTools()).tools.map((tool) => tool.name).toSorted(),
    echo: textOf(await client.call("echo", { text: "héllo" })),
    countdown: textOf(await client.call("countdown", { steps: 3, delay_ms: 20 }, onProgress)),
    progress,
    whoami: textOf(await client.call("whoami", {})),
  };
  console.log(JSON.stringify(report));
}
