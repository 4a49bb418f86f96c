# The jobs, and as a program their sender. Sidekiq reads $REDIS_URL by itself.
require "sidekiq"
require "sidekiq/api"

class Record
  include Sidekiq::Job

  def perform(line)
    File.write(ENV["JOURNAL"], "#{line}\n", mode: "a")
  end
end

class Fail
  include Sidekiq::Job
  sidekiq_options retry: 0

  def perform
    raise "on purpose"
  end
end

if $PROGRAM_NAME == __FILE__
  10.times { |number| Record.perform_async(number) }
  Sidekiq::Client.push_bulk("class" => Record, "args" => (10...50).map { |number| [number] })
  Record.perform_in(1, "later")
  Fail.perform_async

  # What its web pages show.
  sleep 0.1 until Sidekiq::ProcessSet.new.size == 2 && Sidekiq::DeadSet.new.size == 1
  sleep 0.1 until Sidekiq::Stats.new.processed == 52
  raise "the queue is not empty" unless Sidekiq::Queue.new.size.zero?
end
