//! `a2a-guard doctor`
