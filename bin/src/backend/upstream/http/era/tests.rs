use futures_util::future::join_all;
use parking_lot::Mutex;

use super::*;
use crate::backend::upstream::testing::{context, server};

const LATENCY: Duration = Duration::from_millis(100);
const REJECTS: Option<ProbeResult> = Some(ProbeResult::Rejected(true));

/// Its modern and its legacy answer, where `None` is silence, and how many probes of each era it has had.
struct Fake(Mutex<([Option<ProbeResult>; 2], [usize; 2])>);

impl Fake {
    async fn answer(&self, era: usize) -> ProbeResult {
        self.0.lock().1[era] += 1;
        sleep(LATENCY).await;
        let answer = self.0.lock().0[era].clone();
        if let Some(answer) = answer {
            answer
        } else {
            std::future::pending().await
        }
    }
}

impl Probe for Fake {
    async fn modern(&self, _: HeaderMap) -> ProbeResult {
        self.answer(0).await
    }

    async fn sse(&self, _: HeaderMap) -> bool {
        false
    }

    async fn legacy(self: &Arc<Self>, _: HeaderMap) -> ProbeResult {
        self.answer(1).await
    }
}

fn accepts(is_modern: bool) -> Option<ProbeResult> {
    Some(ProbeResult::Accepted(server(is_modern).into()))
}

fn detector(answers: [Option<ProbeResult>; 2]) -> Arc<EraDetector<Fake>> {
    EraDetector::new(Fake((answers, [0; 2]).into()).into(), None, context(drop))
}

async fn refused(detector: &EraDetector<Fake>, is_modern: bool) -> Option<bool> {
    detector
        .reprobe_era(is_modern, false, HeaderMap::new())
        .await
}

#[tokio::test(start_paused = true)]
async fn no_session_is_opened_unless_a_legacy_request_is_refused_by_a_modern_server() {
    for (modern, verdict, probes) in [(accepts(true), Some(false), 1), (REJECTS, None, 0)] {
        let detector = detector([modern, REJECTS]);
        detector.wait_for_server().await;
        refused(&detector, true).await;
        assert_eq!(detector.probe.0.lock().1[1], 0);
        assert_eq!(
            (
                refused(&detector, false).await,
                detector.probe.0.lock().1[1]
            ),
            (verdict, probes)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_handshake_an_outage_and_a_401_are_no_verdict() {
    for legacy in [
        None,
        Some(ProbeResult::Unavailable),
        Some(ProbeResult::WantsCredential),
    ] {
        assert_eq!(
            refused(&detector([accepts(true), legacy]), false).await,
            None
        );
    }
    for modern in [ProbeResult::Unavailable, ProbeResult::WantsCredential] {
        assert_eq!(
            refused(&detector([Some(modern), accepts(false)]), true).await,
            None
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_served_a_handshake_stays_legacy_while_its_one_session_is_taken() {
    let detector = detector([accepts(true), Some(ProbeResult::Rejected(false))]);
    detector.handshake_succeeded(&server(false), Revision::LATEST_LEGACY, &HeaderMap::new());
    assert_eq!(
        detector.reprobe_era(false, true, HeaderMap::new()).await,
        Some(true)
    );
}

#[tokio::test(start_paused = true)]
async fn callers_who_arrive_together_share_one_probe_even_if_it_fails() {
    for (modern, expected) in [
        (accepts(true), Some(true)),
        (Some(ProbeResult::Unavailable), None),
    ] {
        let detector = detector([modern, REJECTS]);
        assert_eq!(
            join_all((0..50).map(|_| refused(&detector, true))).await,
            [expected; 50]
        );
        assert_eq!(detector.probe.0.lock().1, [1, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn silence_beside_a_refusal_costs_two_seconds_and_is_checked_again() {
    let (detector, start) = (detector([None, accepts(false)]), Instant::now());
    assert_eq!(
        (refused(&detector, true).await, start.elapsed()),
        (Some(false), DISCOVERY_TIMEOUT)
    );
    detector.probe.0.lock().0[0] = accepts(true);
    sleep(PROBE_INTERVAL).await;
    detector.probe_for_modern_era(HeaderMap::new);
    sleep(PROBE_INTERVAL).await;
    assert_eq!(detector.serves(true), Some(true));
}

#[tokio::test(start_paused = true)]
async fn refusals_cause_one_probe_a_second() {
    let detector = detector([accepts(true), REJECTS]);
    refused(&detector, true).await;
    detector.probe.0.lock().0 = [REJECTS, accepts(false)];
    assert_eq!(refused(&detector, true).await, Some(true));
    sleep(PROBE_INTERVAL).await;
    assert_eq!(refused(&detector, true).await, Some(false));
    assert!(detector.modern_server().is_none());
}

#[tokio::test(start_paused = true)]
async fn callers_with_bad_credentials_do_not_queue() {
    let detector = detector([
        Some(ProbeResult::WantsCredential),
        Some(ProbeResult::WantsCredential),
    ]);
    refused(&detector, true).await;
    let start = Instant::now();
    join_all((0..90).map(|_| refused(&detector, true))).await;
    assert_eq!(start.elapsed(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn a_pinned_era_is_never_probed() {
    let detector = EraDetector::new(
        Fake(([None, None], [0; 2]).into()).into(),
        Some(Protocol::Legacy),
        context(drop),
    );
    detector.wait_for_server().await;
    detector.forget();
    detector.probe_for_modern_era(HeaderMap::new);
    assert_eq!(
        [
            refused(&detector, true).await,
            refused(&detector, false).await
        ],
        [Some(false), Some(true)]
    );
    assert_eq!(detector.probe.0.lock().1, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn what_a_server_tells_one_caller_is_not_published() {
    let (tell, told) = std::sync::mpsc::channel();
    let fake = Fake(([accepts(true), accepts(false)], [0; 2]).into());
    let detector = EraDetector::new(
        fake.into(),
        None,
        context(move |event| tell.send(event).unwrap()),
    );
    let with_key = HeaderMap::from_iter([("x-api-key".parse().unwrap(), 1.into())]);
    for (headers, name) in [(with_key, None), (HeaderMap::new(), Some("fake"))] {
        detector.forget();
        detector.reprobe_era(true, false, headers).await;
        let Ok(UpstreamEvent::Identity { implementation, .. }) = told.try_recv() else {
            panic!("nothing was published")
        };
        assert_eq!(implementation["name"].as_str(), name);
    }
}
