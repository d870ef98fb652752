; Runs whole samples, as a kernel that threads share: each task is a sample. samples.py prepares it.

%SampleRunner = type $SampleRunner
%Samples = type $Samples

; Copies one sample's arrays to or from an arena, and returns the next %Samples.
define internal ptr @copy_sample(ptr %ports, ptr %columns, i64 %sample, i1 %inward) {
entry:
  br label %next
next:
  %port.at = phi ptr [%ports, %entry], [%following, %found]
  %column.at = phi ptr [%columns, %entry], [%next.column, %found]
  %port = load %Port, ptr %port.at
  %own = extractvalue %Port %port, $Port.in_arena
  %over = icmp eq ptr %own, null
  br i1 %over, label %done, label %copy
copy:
  %following = getelementptr %Port, ptr %port.at, i64 1
  %next.column = getelementptr %Samples, ptr %column.at, i64 1
  %bytes = extractvalue %Port %port, $Port.size
  %column = load %Samples, ptr %column.at
  %first = extractvalue %Samples %column, $Samples.first
  %is.stack = extractvalue %Samples %column, $Samples.is_stack
  %is.table = icmp eq i64 %is.stack, 0
  %skipped = mul i64 %sample, %bytes
  %in.stack = getelementptr i8, ptr %first, i64 %skipped
  br i1 %is.table, label %look.up, label %found
look.up:
  %given.at = getelementptr ptr, ptr %first, i64 %sample
  %given = load ptr, ptr %given.at
  %fields = load %Array, ptr %given
  %in.array = extractvalue %Array %fields, 2
  br label %found
found:
  %row = phi ptr [%in.stack, %copy], [%in.array, %look.up]
  %array = load %Array, ptr %own
  %place = extractvalue %Array %array, 2
  %to = select i1 %inward, ptr %place, ptr %row
  %from = select i1 %inward, ptr %row, ptr %place
  call ptr @memcpy(ptr %to, ptr %from, i64 %bytes)
  br label %next
done:
  ret ptr %column.at
}

; The operands are %Samples for the inputs and then the outputs. A thread's scratch memory is its %SampleRunner.
define i32 @run_samples(ptr %columns, i64 %begin, i64 %end, ptr %scratch) {
entry:
  %runner = load %SampleRunner, ptr %scratch
  %run = extractvalue %SampleRunner %runner, $SampleRunner.run
  %inputs = extractvalue %SampleRunner %runner, $SampleRunner.inputs
  %outputs = extractvalue %SampleRunner %runner, $SampleRunner.outputs
  br label %next
next:
  %sample = phi i64 [%begin, %entry], [%following, %keep]
  %results = call ptr @copy_sample(ptr %inputs, ptr %columns, i64 %sample, i1 true)
  %outcome = call i32 @start(ptr %run)
  %passed = icmp eq i32 %outcome, $Outcome.DONE
  br i1 %passed, label %keep, label %done
keep:
  call ptr @copy_sample(ptr %outputs, ptr %results, i64 %sample, i1 false)
  %following = add i64 %sample, 1
  %more = icmp ult i64 %following, %end
  br i1 %more, label %next, label %done
done:
  ret i32 %outcome
}
