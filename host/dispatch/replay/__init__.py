"""What happens to a segment whose worker is lost.

Take a hook that has called `next` on a tool call, and whose worker is then killed. The tool runs once, the hook runs
again from its start in a new process, and the caller gets the answer that it would have got, a little later:

1. Before the kill, the worker sent `CallNext`. `dispatch/calls.py` made a `HostCall`, put it in the segment's replay
   log (`log.py`), and began to run what is beneath: any further segments, and then the tool. The tool runs in the
   embedder, so the kill does not touch it. A further segment that is in the same process is replayed as this one is.
2. `pool/process.py` meets the end of the pipe. `pool/supervisor.py` puts the worker back to STARTING (`pool/life.py`).
   Its plugins have lost their module variables and their timers.
3. `pool/blame.py` reads the page, a piece of shared memory on which the worker noted each step before taking it. A step
   is a hook's run from one `await` to the next. The census gets a `crash` record. A kill from outside is nobody's
   fault. Had a hook hung the process, or crashed it twice at one step, that step would go into the log as a fault.
4. Blame calls `Segment.recover` (`dispatch/segment.py`) on each segment that was running. Its calls are not cancelled:
   the tool goes on, and its answer stays in the log. The segment is WAITING again (`dispatch/stage.py`).
5. The supervisor starts a new process, and `pool/worker.py` loads the plugins into it. Those that hook `session.start`
   are primed with each open session (`pool/priming.py`), and the segment waits for that.
6. `pool/jobs.py` sends `Start` again, with the first event and any faults. All the segment's hooks run from the top. A
   hook with a fault fails in place of that step (`worker/fold/recovery.py`), and the ordinary link rule takes over.
7. The hook calls `next` again. `Calls.call_next` finds the first call in the log, and replies with its answer, at once
   or when the tool ends. Nothing beneath runs again. `api` calls are answered from the log in the same way.
8. The hook finishes and the worker sends `Done`. `Segment.record` writes how each hook ended to the census, only once.
   If the hook passed another event to `next`, it got the first call's result. If it did not call `next`, the tool's
   effect stays, but the caller gets the hook's new answer. Either way the census gets a `diverged` record, and a
   refusal says that the tool had already run (`fallback.reconcile`).

So a hook that crashes its worker every time is run twice, blamed, and then failed without being run. If it fails open
the tool's result stands, and if it fails closed that is withheld. Three blames quarantine its plugin.

There are two other ways on from step 4:

- Under `isolation="auto"`, a shared worker is split at the second loss in its life, or when it runs short of memory.
  Each of its plugins gets a worker of its own, and `split.py` replays the segment as one part for each.
- If it cannot be replayed, it is given up: the worker has sent a chunk of a stream or used one up, the segment has had
  more losses than `log.MAX_LOSSES`, it is a timer's firing, or no process is ready within `wait_ms`. `fallback.py`
  waits for the tool, and answers without the hooks. If all of them may be passed over, the tool's result stands.
  Otherwise the caller gets a refusal, which says that the action had already run and its result is withheld. A hook
  that was not itself at fault may be passed over on a tool call only if it, or its plugin's table, says `fail="open"`
  (`protocol/verdict.py`).

A run of a hook is known by its link and its path. A hook may call `next` more than once, as a retry does, and then the
links beneath it run more than once too. The path tells those runs apart. It is "" until some hook makes a second call,
and each such call adds `/<link>.<count>`. So "/0.2" is the path of all that runs under the second `next` of link 0, and
of the `CallNext` that this leads to. A replay that behaves the same produces the same paths.
"""
