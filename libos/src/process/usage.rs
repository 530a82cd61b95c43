//! What a process or a thread had used before it was restored from a snapshot.

use sedge_pal::process::Usage;
use sedge_pal::time::clock::Timeval;

use crate::base::prelude::*;
use crate::base::schema;

/// What was used before the snapshot that this instance was restored from. The host does not know of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct EarlierUsage(Option<Box<Usage>>);

pub(crate) fn nanoseconds(time: Timeval) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add(time.microseconds).saturating_mul(1000)
}

impl EarlierUsage {
    /// With what the host has counted since, for the `who` of `getrusage`.
    pub fn save(&self, who: i32) -> Result<schema::Earlier> {
        Ok(schema::Earlier(Some(Box::new(self.total(who)?))))
    }

    pub fn load(saved: schema::Earlier) -> Self {
        Self(saved.0)
    }

    /// User time and system time, in nanoseconds.
    pub fn times(&self) -> [i64; 2] {
        self.0.as_ref().map_or([0; 2], |used| [used.user_time, used.system_time].map(nanoseconds))
    }

    pub fn total(&self, who: i32) -> Result<Usage> {
        let mut total = pal::time::timer::usage(who)?;
        let Some(earlier) = &self.0 else { return Ok(total) };
        let times = [&mut total.user_time, &mut total.system_time];
        for (time, before) in times.into_iter().zip(self.times()) {
            let sum = nanoseconds(*time).saturating_add(before) / 1000;
            *time = Timeval { seconds: sum / 1_000_000, microseconds: sum % 1_000_000 };
        }
        let [peak, counts @ ..] = &mut total.counters;
        *peak = earlier.counters[0].max(*peak);
        for (count, &before) in counts.iter_mut().zip(&earlier.counters[1..]) {
            *count = count.saturating_add(before);
        }
        Ok(total)
    }
}
