# frozen_string_literal: true

# Has RSpec, Minitest and test-unit write their results, and run only the chosen files.
# It loads no library, since that could activate another version than the project's.
module AgentflowReport
  FOLDER = ENV["AGENTFLOW_RUBY_REPORTS"]
  ONLY = ENV.fetch("AGENTFLOW_RUBY_ONLY", "").split("\n")

  class << self
    # Only the outermost runner reports: the tests may start others, which fail on purpose.
    def run
      return yield if @rows

      @rows = []
      [ENV, defined?(Bundler::ORIGINAL_ENV) && Bundler::ORIGINAL_ENV].each do |variables|
        variables.delete("AGENTFLOW_RUBY_REPORTS") if variables && !variables.frozen?
      end
      path = File.join(FOLDER, "#{Process.pid}-#{Random.new_seed}.ruby")
      File.write(path, "failed\t\t\n") # This stays if a test ends the process.
      yield.tap { File.binwrite(path, @rows.sort.map(&:last).join) }
    end

    def running?
      !@rows.nil?
    end

    # A result with no name stands for the whole file.
    def add(status, file, name, order = [])
      fields = [status, file && File.expand_path(file, ROOT), name]
      @rows << [order, "#{fields.map { |one| one.to_s.b.tr("\t\r\n", " ") }.join("\t")}\n"]
    end

    def chosen?(file)
      ONLY.empty? || file.nil? || ONLY.include?(File.expand_path(file, ROOT))
    end
  end
  ROOT = Dir.pwd

  module RSpecRunner
    def run(*)
      return super if AgentflowReport.running?

      world, config = @world, @configuration
      config.singleton_class.prepend(RSpecConfiguration)
      AgentflowReport.run do
        super.tap do
          config.reporter.examples.each { |example| RSpecRunner.add(example) }
          AgentflowReport.add("failed", nil, nil) if world.non_example_failure
        end
      end
    end

    # A generated description changes with the values that the example sees.
    def self.add(example)
      about = example.metadata
      groups = example.example_group.parent_groups.reverse.map(&:description)
      name = [*groups, about[:description_args].empty? ? "example" : example.description]
      status = example.execution_result.status.to_s.sub("pending", "skipped")
      order = about[:scoped_id].to_s.split(":").map(&:to_i)
      file = about[:rerun_file_path] || about[:file_path]
      AgentflowReport.add(status, file, name.join(" > "), order)
    end
  end

  module RSpecConfiguration
    def files_to_run
      super.select { |file| AgentflowReport.chosen?(file) }
    end
  end

  module MinitestRunner
    def run(*)
      AgentflowReport.run { super }
    end

    def init_plugins(*)
      super.tap { MinitestRunner.attach(reporter) }
    end

    def self.attach(reporter)
      return if @attached

      @attached = reporter << Class.new(Minitest::AbstractReporter) { include MinitestRecord }.new
      return if ONLY.empty?

      Minitest::Runnable.runnables.select! do |suite|
        suite.runnable_methods.any? { |name| AgentflowReport.chosen?(file(suite, name)) }
      end
    end

    def self.file(suite, name)
      suite.instance_method(name).source_location&.first
    end
  end

  module MinitestRecord
    def record(result)
      old = !result.respond_to?(:klass) # Before Minitest 5.11, a result is the test itself.
      suite = old ? result.class : result.klass
      file = old ? MinitestRunner.file(suite, result.name) : result.source_location.first
      status = result.skipped? ? "skipped" : result.passed? ? "passed" : "failed"
      name, number = result.name.sub(/\Atest_(\d{4})_/, ""), $1.to_i
      AgentflowReport.add(status, file, "#{suite} > #{name}", [number])
    end
  end

  module TestUnitRunner
    def run(*)
      return super if AgentflowReport.running?

      TestUnitRunner.select(@suite)
      faults = []
      add_listener(Test::Unit::TestResult::FAULT) { |fault| faults << fault }
      add_listener(Test::Unit::TestCase::FINISHED_OBJECT) do |test|
        own = faults.select { |fault| fault.test_name == test.name }
        faults -= own
        left_out = own.any? { |fault| fault.class.name =~ /Omission|Pending/ }
        status = own.any?(&:critical?) && !left_out ? "failed" : left_out ? "skipped" : "passed"
        AgentflowReport.add(status, TestUnitRunner.file(test), "#{test.class} > #{test.local_name}")
      end
      AgentflowReport.run do
        super.tap { AgentflowReport.add("failed", nil, nil) if faults.any?(&:critical?) }
      end
    end

    def self.select(suite)
      suite.tests.select! do |test|
        test.respond_to?(:tests) ? select(test).any? : AgentflowReport.chosen?(file(test))
      end unless ONLY.empty?
      suite.tests
    end

    def self.file(test)
      (test[:source_location] || test.class.instance_method(test.method_name).source_location)&.first
    end
  end

  HOOKS = {
    "RSpec::Core::Runner" => ->(runner) { runner.prepend(RSpecRunner) },
    "Minitest::CompositeReporter" => ->(_) { Minitest.singleton_class.prepend(MinitestRunner) },
    "Test::Unit::UI::TestRunnerMediator" => ->(mediator) { mediator.prepend(TestUnitRunner) }
  }
  name_of = Module.instance_method(:name)
  TracePoint.new(:end) do |event|
    HOOKS.delete(name_of.bind(event.self).call)&.call(event.self)
  end.enable if FOLDER
end
