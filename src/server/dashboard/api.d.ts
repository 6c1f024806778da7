// The fields of the routes' replies that the page reads. Times are seconds since 1970.

interface Resources {
  cpus: number;
  memory_bytes: number;
  gpus: number;
}
interface TaskName {
  id: string;
  name: string;
}
interface Spend {
  compute: number;
  disk: number;
  idle: number;
  total: number;
}

interface Overview {
  buying: "on" | "paused" | "down";
  catalog: string;
  free: boolean;
  dry_run: boolean;
  stall: string | null;
  tasks: Record<string, number>;
  hidden_failures: number;
  nodes: number;
  usable: Resources;
  reserved: Resources;
  hourly_cost: number;
  cost: number;
  max_hourly_cost: number | null;
}

interface FleetNode {
  id: string;
  type: string;
  market: string;
  state: string;
  tasks: number;
  usable: Resources;
  reserved: Resources;
  scratch_bytes: number;
  swap_bytes: number;
  troubles: string[];
  hourly_cost: number;
  launched_at: number;
}
interface Fleet {
  now: number;
  nodes: FleetNode[];
}

interface Waiting {
  now: number;
  waiting: { reason: string; count: number; since: number; tasks: TaskName[] }[];
}

interface EventPage {
  events: { at: number; kind: string; node: string | null; task: TaskName | null; message: string }[];
}

interface Cost extends Spend {
  free: boolean;
  rows: (Spend & { name: string | null; tasks: number })[];
}

interface Task extends TaskName {
  workflow: string | null;
  state: string;
  reason: string | null;
  request: Resources & { disk_bytes: number };
  node: string | null;
  submitted_at: number;
  started_at: number | null;
  ended_at: number | null;
  exit_code: number | null;
  cpus_used: number | null;
  memory_used_bytes: number | null;
}
interface TaskPage {
  now: number;
  count: number;
  tasks: (Task & { cost: number | null })[];
  next_page_token: string | null;
}
interface Attempt {
  number: number;
  request: Resources;
  reserved_cpus: number;
  reserved_memory_bytes: number;
  cpus_used: number | null;
  peak_memory_bytes: number | null;
  preemption: string | null;
}
interface Story extends Task {
  history: Attempt[];
  lines: string[];
}
interface Logs {
  logs: { number: number; executors: { stdout: string; stderr: string }[]; notes: string[] }[];
}
