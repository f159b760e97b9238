//! Runs one workload: fresh processes, a warm-up, then alternating runs with a check of the reply around each.

use anyhow::{Context, Result, ensure};

use crate::{
    load::{Load, Run},
    machine::{Core, Machine},
    pipes::Piped,
    process::Process,
    request::Request,
    server::{Running, Server, Setup},
    workload::{Entrant, Role, Workload},
};

/// How long to measure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(crate) rounds: u32,
    pub(crate) seconds: u32,
}

/// A workload's results.
#[derive(Debug)]
pub(crate) struct Row<'a> {
    pub(crate) name: &'a str,
    pub(crate) figures: Vec<Figures<'a>>,
}

impl Row<'_> {
    /// The figures of mcp-edge, unless it was left out.
    pub(crate) fn subject(&self) -> Option<&Figures<'_>> {
        self.figures
            .iter()
            .find(|figures| figures.entrant.role == Role::Subject)
    }
}

/// One entrant's results. The timings are medians over the rounds.
#[derive(Debug)]
pub(crate) struct Figures<'a> {
    pub(crate) entrant: &'a Entrant,
    pub(crate) cpu_micros: f64,
    pub(crate) per_second: f64,
    pub(crate) p99_millis: f64,
    pub(crate) idle_mib: f64,
    pub(crate) peak_mib: f64,
}

pub(crate) fn workload<'a>(
    workload: &'a Workload,
    schedule: Schedule,
    machine: &Machine,
) -> Result<Row<'a>> {
    eprintln!("measuring {}", workload.name);
    let mut trials = workload
        .entrants
        .iter()
        .map(|entrant| {
            Trial::start(entrant, workload.connections, machine).with_context(|| entrant.label())
        })
        .collect::<Result<Vec<_>>>()?;
    // Taking turns spreads any drift in the machine's speed over all of them.
    for _ in 0..schedule.rounds {
        for trial in &mut trials {
            trial
                .sample(schedule.seconds * workload.time_factor, machine)
                .with_context(|| trial.entrant.label())?;
        }
    }
    let figures = trials
        .iter()
        .map(|trial| trial.finish().with_context(|| trial.entrant.label()));
    Ok(Row {
        name: &workload.name,
        figures: figures.collect::<Result<_>>()?,
    })
}

/// An entrant while it is measured.
pub(crate) struct Trial<'a> {
    entrant: &'a Entrant,
    server: Served,
    request: Request,
    connections: u32,
    idle_mib: f64,
    samples: Vec<Sample>,
}

enum Served {
    Http(Running),
    Stdio(Piped),
}

impl Served {
    fn process(&self) -> &Process {
        match self {
            Self::Http(Running { process, .. }) | Self::Stdio(Piped { process, .. }) => process,
        }
    }
}

struct Sample {
    cpu_micros: f64,
    run: Run,
}

impl<'a> Trial<'a> {
    pub(crate) fn start(entrant: &'a Entrant, connections: u32, machine: &Machine) -> Result<Self> {
        let server = match entrant.setup {
            Setup::Pipes => {
                let mut piped = Piped::start(entrant.server.on_pipes(machine), &entrant.request)?;
                // Nothing else shows that it has started.
                piped.load(1, 0, &entrant.expect)?;
                Served::Stdio(piped)
            }
            setup => Served::Http(entrant.server.start(setup, machine)?),
        };
        let idle_mib = server.process().resident_mib()?;
        let mut request = Request {
            path: entrant.server.path(),
            ..entrant.request.clone()
        };
        if let Served::Http(Running {
            credential: Some(credential),
            ..
        }) = &server
        {
            request = request.header("Authorization", credential);
        }
        if let (Served::Http(running), Setup::Session) = (&server, entrant.setup) {
            request = request.in_new_session(running.address)?;
        }
        let mut trial = Self {
            entrant,
            server,
            request,
            connections,
            idle_mib,
            samples: Vec::new(),
        };
        trial.check()?;
        // Node's compiler shares the one core, and takes a while to settle.
        let warm_up = match entrant.server {
            Server::McpProxyNpm => 10,
            Server::Typescript => 4,
            _ => 1,
        };
        trial.load(warm_up, machine)?;
        Ok(trial)
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.server.process().id()
    }

    pub(crate) fn check(&self) -> Result<()> {
        // Over stdio the load checks its own replies.
        let Served::Http(server) = &self.server else {
            return Ok(());
        };
        if matches!(self.entrant.setup, Setup::Throttled) {
            // Spend the one call that the quota allows.
            self.request.send(server.address)?;
        }
        let reply = if server.is_secure {
            self.request.send_securely(server)
        } else {
            self.request.send(server.address)
        };
        self.entrant.expect.check(&reply?)
    }

    pub(crate) fn load(&mut self, seconds: u32, machine: &Machine) -> Result<Run> {
        let server = match &mut self.server {
            Served::Http(server) => server,
            Served::Stdio(piped) => {
                return piped.load(self.connections, seconds, &self.entrant.expect);
            }
        };
        let core = if matches!(self.entrant.setup, Setup::Workers { .. }) {
            Core::Any
        } else {
            Core::Load
        };
        let status = self.entrant.expect.status();
        let load = Load {
            request: &self.request,
            status,
            connections: self.connections,
            seconds,
        };
        match server.is_secure {
            true => load.run_over_http2(machine.command(core, "h2load"), server),
            false => load.run(machine.command(core, "wrk"), server),
        }
    }

    fn sample(&mut self, seconds: u32, machine: &Machine) -> Result<()> {
        let before = self.server.process().cpu_time()?;
        let run = self.load(seconds, machine)?;
        let cpu = self.server.process().cpu_time()? - before;
        ensure!(
            run.requests > 0,
            "no request finished in {seconds} s; raise --seconds"
        );
        self.samples.push(Sample {
            cpu_micros: cpu.as_secs_f64() * 1e6 / run.requests as f64,
            run,
        });
        // This also waits out the requests that wrk abandoned, before the next server takes the core.
        self.check()
    }

    fn finish(&self) -> Result<Figures<'a>> {
        Ok(Figures {
            entrant: self.entrant,
            cpu_micros: self.median(|sample| sample.cpu_micros),
            per_second: self
                .median(|sample| sample.run.requests as f64 * 1e6 / sample.run.micros as f64),
            p99_millis: self.median(|sample| sample.run.p99_micros as f64 / 1e3),
            idle_mib: self.idle_mib,
            peak_mib: self.server.process().peak_resident_mib()?,
        })
    }

    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        let mut values: Vec<_> = self.samples.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }
}
