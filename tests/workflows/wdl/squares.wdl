version 1.0

workflow squares {
  input {
    Int width
    # Each shard waits until this file exists.
    String gate
  }
  scatter (number in range(width)) {
    call square { input: number = number, gate = gate }
  }
  output {
    Array[Int] squares = square.result
  }
}

task square {
  input {
    Int number
    String gate
  }
  command <<<
    until [ -e ~{gate} ]; do sleep 0.2; done
    echo $((~{number} * ~{number}))
  >>>
  runtime {
    docker: "debian:12"
    cpu: 1
    memory: "0.25 GB"
    disks: "local-disk 1 HDD"
  }
  output {
    Int result = read_int(stdout())
  }
}
