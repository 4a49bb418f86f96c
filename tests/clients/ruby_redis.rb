# Usage: ruby ruby_redis.rb SENDER_URL LISTENER_URL CHANNEL. Prints what the listener gets.
require "redis"

*urls, channel = ARGV
sender, listener = urls.map { |url| Redis.new(url: url, id: "test", db: 1, timeout: 60) }
sender.set(channel, "stored")
puts listener.get(channel)

listener.subscribe(channel) do |on|
  on.subscribe { sender.publish(channel, "one") }
  on.message do |name, message|
    puts "#{name} #{message}"
    listener.unsubscribe
  end
end

listener.psubscribe("#{channel}.*") do |on|
  on.psubscribe { sender.multi { |transaction| transaction.publish("#{channel}.a", "two") } }
  on.pmessage do |_pattern, name, message|
    puts "#{name} #{message}"
    listener.punsubscribe
  end
end
