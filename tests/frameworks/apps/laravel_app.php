<?php
// Laravel's queue and broadcaster, set up as in a new application: `send`, `work` or `broadcast`.

foreach (['Broadcasting', 'Events', 'Queue', 'Redis'] as $component) {
    require "Illuminate/$component/autoload.php";
}

use Illuminate\Broadcasting\Broadcasters\RedisBroadcaster;
use Illuminate\Container\Container;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Events\Dispatcher as DispatcherContract;
use Illuminate\Events\Dispatcher;
use Illuminate\Queue\Capsule\Manager;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;
use Illuminate\Redis\RedisManager;

class Record
{
    public function fire($job, $data)
    {
        if ($job->attempts() < $data['tries']) {
            throw new RuntimeException('on purpose');
        }
        file_put_contents(getenv('JOURNAL'), $data['line'] . "\n", FILE_APPEND);
        $job->delete();
    }
}

class Log implements ExceptionHandler
{
    public function report(Throwable $error) { fwrite(STDERR, $error->getMessage() . "\n"); }
    public function shouldReport(Throwable $error) { return true; }
    public function render($request, Throwable $error) {}
    public function renderForConsole($output, Throwable $error) {}
}

$container = new Container();
$container['redis'] = $redis = new RedisManager($container, 'phpredis', [
    'options' => ['prefix' => 'laravel_database_'],
    'default' => ['url' => getenv('REDIS_URL')],
]);
$container[DispatcherContract::class] = $events = new Dispatcher($container);
$queues = new Manager($container);
$queues->addConnection(['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90]);
$queue = $queues->getConnection();

switch ($argv[1]) {
    case 'send':
        foreach (range(0, 19) as $number) {
            $queue->push('Record', ['line' => $number, 'tries' => 1]);
        }
        $queue->bulk(['Record', 'Record'], ['line' => 'bulk', 'tries' => 1]);
        $queue->later(1, 'Record', ['line' => 'later', 'tries' => 1]);
        // The worker's script decodes and encodes the job to count its tries.
        $queue->push('Record', ['line' => 'retried "/é€😀\\', 'tries' => 2, 'none' => null]);
        while ($queue->size() > 0) {
            usleep(50_000);
        }
        break;
    case 'work':
        $worker = new Worker($queues->getQueueManager(), $events, new Log(), fn () => false);
        exit($worker->daemon('default', 'default', new WorkerOptions(maxTries: 2)));
    case 'broadcast':
        $broadcaster = new RedisBroadcaster($redis, null, 'laravel_database_');
        $broadcaster->broadcast(['orders', 'private-user.7'], 'OrderShipped', ['id' => 7]);
        break;
}
