#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <thread>

#include "benchmarks.h"
#include "cleat/dist.h"
#include "cleat/error.h"
#include "cleat/job.h"
#include "cleat/version.h"
#include "commands.h"
#include "output.h"
#include "process.h"

namespace cleat::command {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

// An error that every rank has should be told once, so the others give rank 0 time to end them.
std::string FromThisRank(const std::exception& error) {
  if (dist::Rank() > 0) {
    std::this_thread::sleep_for(
        std::chrono::milliseconds(1500 + 1000 * dist::Rank() / dist::WorldSize()));
  }
  return fmt::format("rank {}: {}", dist::Rank(), error.what());
}

// Joins the other ranks, if there are any. Throws what `run` throws, with this rank's number; the
// exit status then ends them all.
void RunAsRank(const std::function<void()>& run) {
  if (dist::WorldSize() == 1) return run();
  try {
    run();
    dist::Finalize();  // Now, since after a signal the exit status is not 0.
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(FromThisRank(error));
  } catch (const std::exception& error) {
    throw Error(FromThisRank(error));
  }
}

// An empty value, as from a shell variable that is not set, would pass for one that is not given.
void RefuseEmptyValues(CLI::App& app) {
  for (CLI::App* sub : app.get_subcommands(/*filter=*/{})) {
    for (CLI::Option* option : sub->get_options()) {
      option->check([](const std::string& value) -> std::string {
        return value.empty() ? "the value is empty" : "";
      });
    }
  }
}

int Run(int argc, char** argv) {
  CLI::App app("Trains and times neural networks on the CPU and on any OpenCL device.", "cleat");
  app.set_version_flag("--version", "cleat " CLEAT_VERSION_STRING);
  app.require_subcommand(0, 1);

  CommonOptions common;
  const auto subcommand = [&](const char* name, const char* description) {
    CLI::App* sub = app.add_subcommand(name, description);
    sub->add_option("--device", common.device,
                    "auto, cpu, gpu, opencl, opencl:N, a spec file or spec text")
        ->type_name("SPEC");
    sub->add_flag("--json", common.json, "Print one JSON object a line");
    return sub;
  };
  const CLI::IsMember precisions(job::Precision::Names(), CLI::ignore_case);

  CLI::App* devices = subcommand("devices", "List the devices, or open one and print its spec");

  TrainOptions train_options;
  CLI::App* train = subcommand("train", "Train the network that a job describes");
  PredictOptions predict_options;
  CLI::App* predict = subcommand("predict", "Apply a job's trained network to samples");
  for (const auto& [sub, options] :
       {std::pair{train, &train_options.job}, {predict, &predict_options.job}}) {
    sub->add_option("JOB", options->job, "A job file, in text format or JSON")->required();
    sub->add_option("--precision", options->precision, "Overrides the job's precision")
        ->transform(precisions);
  }
  const auto file_option = [](CLI::App* sub, const char* name, std::string& path,
                              const char* description) {
    return sub->add_option(name, path, description)->type_name("FILE");
  };
  train->add_option("--epochs", train_options.job.epochs, "Overrides the job's epochs")
      ->check(CLI::Range(1, 1'000'000'000));
  train->add_option("--data", train_options.job.data, "Overrides the job's data folder")
      ->type_name("DIR");
  file_option(train, "--weights", train_options.weights,
              "Start from these weights, where their names match");
  file_option(train, "--checkpoint", train_options.checkpoint,
              "Keep a checkpoint here; overrides the job's");
  train->add_flag("--resume", train_options.resume, "Go on from the checkpoint, if it exists");
  file_option(train, "--save", train_options.save, "Save the trained weights, as safetensors");
  file_option(train, "--metrics", train_options.metrics,
              "Write the loss and accuracy as JSON lines");
  file_option(train, "--plot", train_options.plot, "Draw them as an SVG");
  file_option(predict, "--weights", predict_options.weights,
              "Saved weights, an index of their shards, or a checkpoint")
      ->required();
  CLI::Option* input =
      file_option(predict, "--input", predict_options.input,
                  "Samples in IDX, NPY or safetensors; or text or tokens to continue");
  predict->add_option("--prompt", predict_options.prompt, "Text to continue, in place of --input")
      ->excludes(input);
  file_option(predict, "--output", predict_options.output,
              "Save the last layer's outputs as NPY, and print nothing");
  const job::GenerateOptions usual;
  predict->add_option("--length", predict_options.length,
                      fmt::format("Tokens to add; the default is {}", usual.length));
  predict->add_option("--temperature", predict_options.temperature,
                      fmt::format("Of their draws; 0 takes the likeliest, and the default is {}",
                                  usual.temperature));

  BenchOptions bench_options;
  CLI::App* bench = subcommand("bench", "Time standard workloads");
  bench->add_option("NAME", bench_options.names, "Benchmarks to run")
      ->required()
      ->check(CLI::IsMember(bench::Names()));
  bench->add_option("--precision", bench_options.precisions, "One or more; the default is f32")
      ->transform(precisions);
  bench
      ->add_option("--shape", bench_options.shapes,
                   "Matmuls for the gemm benchmarks, in place of the usual ones")
      ->type_name("MxNxK");

  TuneOptions tune_options;
  CLI::App* tune = subcommand("tune", "Find and save the fastest kernels of a device");
  CLI::Option* job = tune->add_option("JOB", tune_options.job, "Tune for this job's own shapes");
  tune->add_option("--seconds", tune_options.seconds, "The time to take; the default is 120")
      ->check(CLI::Range(1.0, 86400.0));
  tune->add_option("--precision", tune_options.precisions,
                   "One or more; the default is the job's, or f32")
      ->transform(precisions);
  tune->add_option("--data", tune_options.data, "Overrides the job's data folder")
      ->type_name("DIR")
      ->needs(job);

  ReportOptions report_options;
  CLI::App* report =
      subcommand("report", "Check and time a GPU, and write a file to attach to an issue");
  file_option(report, "--output", report_options.output, "The default is cleat-report.txt");
  report
      ->add_option("--seconds", report_options.seconds,
                   "Start no check after this; the default is 300")
      ->check(CLI::Range(1.0, 86400.0));
  report
      ->add_option("--timeout", report_options.timeout,
                   "Count a check as hung after so many seconds; the default is 90")
      ->check(CLI::Range(1.0, 86400.0));

  for (CLI::App* sub : {train, bench}) {
    sub->add_option("--profile", common.profile,
                    "Write a trace for Perfetto, and print a table by op")
        ->type_name("FILE");
  }

  RefuseEmptyValues(app);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  ShowLogMessages();
  FailWritesPastLimit();
  if (*devices) {
    Devices(common);
  } else if (*train) {
    RunAsRank([&] { Train(common, train_options); });
  } else if (*predict) {
    Predict(common, predict_options);
  } else if (*bench) {
    RunAsRank([&] { Bench(common, bench_options); });
  } else if (*tune) {
    Tune(common, tune_options);
  } else if (*report) {
    Report(common, report_options);
  } else {
    std::fputs(app.help().c_str(), stderr);
    return kBadInput;
  }
  // As a shell reports a process that the signal has ended.
  return StopSignal() == 0 ? 0 : 128 + StopSignal();
}

}  // namespace
}  // namespace cleat::command

int main(int argc, char** argv) {
  try {
    return cleat::command::Run(argc, argv);
  } catch (const std::bad_alloc&) {
    cleat::command::PrintMessage("out of host memory");
    return cleat::command::kFailure;
  } catch (const std::exception& error) {
    cleat::command::PrintMessage(error.what());
    const bool is_bad_input = dynamic_cast<const cleat::InvalidArgument*>(&error) != nullptr;
    return is_bad_input ? cleat::command::kBadInput : cleat::command::kFailure;
  }
}
