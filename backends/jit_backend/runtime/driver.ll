; Runs a table of steps, and hands the large ones to pool.ll. structures.py fills in the names after dollar signs.

%Run = type $Run

declare i64 @llvm.readcyclecounter()
declare i64 @llvm.read_volatile_register.i64(metadata)

; Returns an Outcome.
define internal i32 @run(ptr %run, ptr %pool) {
entry:
  %state = load %Run, ptr %run
  %steps = extractvalue %Run %state, $Run.steps
  %start = extractvalue %Run %state, $Run.next
  %whole = extractvalue %Run %state, $Run.budget
  %next.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.next
  %trips.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.trips_left
  %failed.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.failed_check
  br label %fetch
fetch:
  %at = phi i64 [%start, %entry], [%following, %called], [%chosen, %test], [%target, %jump]
  %budget = phi i64 [%whole, %entry], [%left, %called], [%left, %test], [%left, %jump]
  store i64 %at, ptr %next.at
  %empty = icmp sle i64 %budget, 0
  br i1 %empty, label %paused, label %decode
decode:
  %step = getelementptr %DriverStep, ptr %steps, i64 %at
  %fields = load %DriverStep, ptr %step
  %kind = extractvalue %DriverStep %fields, $DriverStep.kind
  %operands = extractvalue %DriverStep %fields, $DriverStep.operands
  %target = extractvalue %DriverStep %fields, $DriverStep.extent
  %chunks = extractvalue %DriverStep %fields, $DriverStep.chunks
  %cost = extractvalue %DriverStep %fields, $DriverStep.cost
  %following = add i64 %at, 1
  %left = sub i64 %budget, %cost
  switch i64 %kind, label %end [
    i64 $StepKind.CALL, label %call
    i64 $StepKind.JUMP_UNLESS, label %test
    i64 $StepKind.JUMP, label %jump
    i64 $StepKind.TRIP, label %trip
  ]
call:
  %one = icmp eq i64 %chunks, 1
  %lonely = icmp eq ptr %pool, null
  %serial = or i1 %one, %lonely
  br i1 %serial, label %alone, label %together
alone:
  %function = extractvalue %DriverStep %fields, $DriverStep.function
  %first = extractvalue %DriverStep %fields, $DriverStep.first_task
  %scratch = extractvalue %DriverStep %fields, $DriverStep.scratch
  %past = add i64 %first, %target
  %status = call i32 %function(ptr %operands, i64 %first, i64 %past, ptr %scratch)
  %own = zext i32 %status to i64
  br label %called
together:
  %shared = call i64 @share(ptr %pool, ptr %step, i64 %chunks)
  br label %called
called:
  %check = phi i64 [%own, %alone], [%shared, %together]
  %passed = icmp eq i64 %check, 0
  br i1 %passed, label %fetch, label %failed
test:
  %flag.at = load ptr, ptr %operands
  %flag = load i8, ptr %flag.at
  %false = icmp eq i8 %flag, 0
  %chosen = select i1 %false, i64 %target, i64 %following
  br label %fetch
trip:
  %trips = load i64, ptr %trips.at
  %fewer = sub i64 %trips, 1
  store i64 %fewer, ptr %trips.at
  %spent = icmp sle i64 %trips, 0
  br i1 %spent, label %endless, label %jump
jump:
  br label %fetch
end:
  ret i32 $Outcome.DONE
paused:
  ret i32 $Outcome.PAUSED
failed:
  store i64 %check, ptr %failed.at
  ret i32 $Outcome.FAILED_CHECK
endless:
  ret i32 $Outcome.OUT_OF_TRIPS
}

; Goes on from where it paused. The pool is never held while Python runs, so an interrupt cannot strand it.
define i32 @resume(ptr %run) {
entry:
  %pool.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.pool
  %given = load ptr, ptr %pool.at
  %alone.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.is_alone
  %alone = load i64, ptr %alone.at
  %shares = icmp eq i64 %alone, 0
  %pool = select i1 %shares, ptr %given, ptr null
  %granted = call i1 @take(ptr %pool)
  %helpers = select i1 %granted, ptr %pool, ptr null
  %outcome = call i32 @run(ptr %run, ptr %helpers)
  br i1 %granted, label %release, label %done
release:
  %taken.at = getelementptr %Pool, ptr %pool, i32 0, i32 $Pool.taken
  store atomic i64 0, ptr %taken.at release, align 8
  br label %done
done:
  ret i32 %outcome
}

define i32 @start(ptr %run) {
  %state = load %Run, ptr %run
  %first = extractvalue %Run %state, $Run.first
  %most = extractvalue %Run %state, $Run.most_trips
  %next.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.next
  %trips.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.trips_left
  store i64 %first, ptr %next.at
  store i64 %most, ptr %trips.at
  %compares = extractvalue %Run %state, $Run.compares
  %calls = extractvalue %Run %state, $Run.calls
  %calls.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.calls
  %counted = add i64 %calls, %compares
  store i64 %counted, ptr %calls.at
  %later = add i64 %calls, $TRIAL_LEAD
  %phase = urem i64 %later, $TRIAL_PERIOD
  %usual = icmp uge i64 %phase, $TRIAL_CALLS
  br i1 %usual, label %plain, label %trial
plain:
  %outcome = call i32 @resume(ptr %run)
  ret i32 %outcome
trial:
  %timed = call i32 @timed_run(ptr %run, i64 %phase)
  ret i32 %timed
}

; A trial's first half runs the usual way, and its second the other way, which stays if it is quicker.
define internal i32 @timed_run(ptr %run, i64 %phase) {
entry:
  %alone.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.is_alone
  %least.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.least_ticks
  %usual.at = getelementptr %Run, ptr %run, i32 0, i32 $Run.usual_ticks
  %before = call i64 $CLOCK
  %outcome = call i32 @resume(ptr %run)
  %after = call i64 $CLOCK
  %ticks = sub i64 %after, %before
  %half = udiv i64 $TRIAL_CALLS, 2
  %place = urem i64 %phase, %half
  %opens = icmp eq i64 %place, 0
  %earlier = load i64, ptr %least.at
  %quicker = icmp ult i64 %ticks, %earlier
  %counts = or i1 %opens, %quicker
  %least = select i1 %counts, i64 %ticks, i64 %earlier
  store i64 %least, ptr %least.at
  %following = add i64 %place, 1
  %closes = icmp eq i64 %following, %half
  br i1 %closes, label %judge, label %done
judge:
  %usual = load i64, ptr %usual.at
  store i64 %least, ptr %usual.at
  %is.first = icmp ult i64 %phase, %half
  %lost = icmp uge i64 %least, %usual
  %turns = or i1 %is.first, %lost
  %turn = zext i1 %turns to i64
  %alone = load i64, ptr %alone.at
  %turned = xor i64 %alone, %turn
  store i64 %turned, ptr %alone.at
  br label %done
done:
  ret i32 %outcome
}
